import copy
import dataclasses
import io
import json
import pickle
import signal
import time
import tracemalloc
import zipfile

import joblib
import numpy as np
import pytest
import toys

import pyneuralestimators as ne
from pyneuralestimators import nn
from pyneuralestimators.io import archive

NAMES = ['a "b" \\ $(error("run")) $x_', "σ²\n<script>$\\nocommand$"]
Z = np.random.default_rng(0).normal(size=(4, 10, 2))


def prior(K, rng):
    return rng.uniform(-1, 1, (K, 2))


def simulator(theta, rng):
    return rng.normal(theta[:, None], 1, (len(theta), 10, 2))


def train(estimator, sampler=prior, simulator=simulator, **options):
    return toys.quick(estimator, sampler=sampler, simulator=simulator, **options)


def point(**options):
    return ne.PointEstimator(toys.small(2), bounds=[(-1, 1), (-2, None)], parameter_names=NAMES, **options)


def gappy(theta, rng):
    return np.where(rng.random((len(theta), 10, 2)) < 0.05, np.nan, simulator(theta, rng))


def labels(K, rng):
    return rng.integers(2, size=K)


def draws(estimator, Z):
    return ne.sampleposterior(estimator, Z, 5, seed=1)


KINDS = {
    "point": (lambda: train(point()), ne.estimate),
    "masked": (lambda: train(point(encoding=(ne.Standardising(), ne.Masking())), simulator=gappy), ne.estimate),
    "censored": (
        lambda: train(point(encoding=ne.Censoring(tau=(0.1, 0.3)))),
        lambda estimator, Z: ne.estimate(estimator, Z, tau=0.2),
    ),
    "ensemble": (lambda: train(ne.Ensemble([point()] * 2)), ne.estimate),
    "interval": (lambda: train(ne.IntervalEstimator(nn.mlp(8, 1))), ne.interval),
    "quantile": (lambda: train(ne.QuantileEstimator(toys.small(4))), ne.quantiles),
    "mixture": (lambda: train(ne.PosteriorEstimator(toys.small(4))), draws),
    "flow": (lambda: train(ne.PosteriorEstimator(toys.small(4), q="NormalisingFlow", num_coupling_layers=1)), draws),
    "ratio": (lambda: train(ne.RatioEstimator(toys.small(4))), draws),
    "classifier": (
        lambda: train(
            ne.ModelClassifier(toys.small(2), models=NAMES), labels, lambda k, rng: simulator(k[:, None], rng)
        ),
        ne.estimate,
    ),
}


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "good.npz"
    ne.save(train(point()), path)
    return path


def members(path):
    with zipfile.ZipFile(path) as file:
        return {name: file.read(name) for name in file.namelist()}


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def description(path):
    with np.load(path) as file:
        return json.loads(file["json"].tobytes())


def altered(good, path, text=None, compression=zipfile.ZIP_STORED, **arrays):
    """A copy of a file with another description, or other members."""
    if text is not None:
        arrays["json"] = npy(np.frombuffer((text if isinstance(text, str) else json.dumps(text)).encode(), np.uint8))
    with zipfile.ZipFile(path, "w", compression) as file:
        for name, content in (members(good) | {f"{name}.npy": content for name, content in arrays.items()}).items():
            file.writestr(name, content)
    return path


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_survives_a_file_pickle_joblib_and_deepcopy(kind, tmp_path):
    make, apply = KINDS[kind]
    estimator = make()
    ne.save(estimator, tmp_path / "no suffix")
    joblib.dump(estimator, tmp_path / "joblib")
    loaded = ne.load(tmp_path / "no suffix"), joblib.load(tmp_path / "joblib")
    for other in (*loaded, pickle.loads(pickle.dumps(estimator)), copy.deepcopy(estimator)):
        assert repr(other) == repr(estimator)
        np.testing.assert_array_equal(apply(other, Z), apply(estimator, Z))


def test_an_untrained_estimator_is_saved_with_every_kind_of_layer(tmp_path):
    grid = nn.Conv((3, 3), 2, pad="same"), nn.NormalisedConv((3, 3), 2), nn.ResidualBlock((3, 3), 2), nn.BatchNorm()
    ends = [nn.Chain(pool, nn.Flatten()) for pool in (nn.GlobalMaxPool(), nn.GlobalMeanPool(), nn.MaxPool((2, 2)))]
    psi = nn.Chain(*grid, nn.MeanPool((2, 2)), nn.Parallel(*ends), nn.LayerNorm(), nn.Dropout(0.1))
    for network in (nn.DeepSet(psi, nn.Dense(1), S="samplesize"), nn.cnn(), nn.mlp()):
        ne.save(ne.PointEstimator(network), tmp_path / "e.npz")
        assert ne.load(tmp_path / "e.npz").network == network


def test_odd_names_stay_text(engine, tmp_path):
    ne.save(train(point()), tmp_path / "e.npz")
    estimator, rng = ne.load(tmp_path / "e.npz"), np.random.default_rng(1)
    assert estimator.names == tuple(NAMES)
    theta = prior(20, rng)
    assessment = ne.assess(estimator, theta, simulator(theta, rng), estimator_names=[NAMES[1]])
    figure = ne.plotestimates(assessment)
    figure.canvas.draw()  # Read as mathematics, the names would fail here.
    assert "σ²" in figure.axes[1].get_title()
    for shown in (estimator, assessment):
        assert "&lt;script&gt;" in shown._repr_html_() and "<script>" not in shown._repr_html_()


def test_julia_source_opens_only_with_trust_and_is_not_run_by_load(tmp_path):
    network = ne.engines.JuliaNetwork('error("it ran")', 0, True, False, True, True)
    ne.save(dataclasses.replace(train(point()), network=network), tmp_path / "e.npz")
    with pytest.raises(ValueError, match=r"Julia source.*trust=True"):
        ne.load(tmp_path / "e.npz")
    assert ne.load(tmp_path / "e.npz", trust=True).network == network


def test_foreign_files_are_refused(tmp_path):
    np.savez(tmp_path / "arrays.npz", weights=np.ones(3))
    (tmp_path / "pickle").write_bytes(pickle.dumps(point()))
    (tmp_path / "empty").touch()
    toys.quick(savepath=tmp_path)
    for name in ("arrays.npz", "pickle", "empty", "checkpoint.npz", "loss_per_epoch.csv"):
        with pytest.raises(ValueError, match=f"cannot load .*{name}.*no file of ours"):
            ne.load(tmp_path / name)
    with pytest.raises(FileNotFoundError):
        ne.load(tmp_path / "absent")


def test_a_newer_format_is_refused(good, tmp_path):
    with pytest.raises(ValueError, match="format 2 and this release reads 1; upgrade"):
        ne.load(altered(good, tmp_path / "e.npz", description(good) | {"format": 2}))


def test_pickled_arrays_are_refused(good, tmp_path):
    with pytest.raises(ValueError, match="of object"):
        ne.load(altered(good, tmp_path / "e.npz", **{"0": npy(np.array([{}]))}))


def test_what_is_past_the_limits_is_refused_quickly_and_in_little_memory(good, tmp_path):
    def described(name, change):
        document = description(good)
        change(document["value"])
        return altered(good, tmp_path / name, document)

    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)})
    with open(tmp_path / "sparse", "wb") as file:
        file.truncate(archive.MAX_BYTES + 1)
    content = bytearray(good.read_bytes())
    entry = content.rindex(b"PK\x01\x02")
    content[entry + 20 : entry + 28] = (2**29).to_bytes(4, "little") * 2
    (tmp_path / "sizes").write_bytes(content)
    nested = '{"product": "pyneuralestimators", "format": 1, "value": %s}'
    flow = {"type": "PosteriorEstimator", "q": "NormalisingFlow", "num_coupling_layers": 10**9}
    cases = {
        tmp_path / "sparse": "limit for a file",
        tmp_path / "sizes": "declares more than",
        altered(good, tmp_path / "shape", **{"0": header.getvalue()}): r"declares \(1000000, 1000000\)",
        altered(good, tmp_path / "deflated", None, zipfile.ZIP_DEFLATED, **{"0": bytes(10**7)}): "compressed",
        altered(good, tmp_path / "long", " " * (archive.MAX_JSON_BYTES + 1)): "bytes of JSON",
        altered(good, tmp_path / "deep", nested % ("[" * 200 + "]" * 200)): "nested more than",
        altered(good, tmp_path / "deeper", nested % ("[" * 10**5 + "]" * 10**5)): "recursion|nested|Stack overflow",
        described("wide", lambda value: value["network"]["psi"]["layers"][0].update(width=10**12)): "do not fit",
        described("axes", lambda value: value["fit"]["inputs"].update(replicate=[9] * 10**4)): "do not fit",
        described("couplings", lambda value: value.update(flow)): "at most 1000",
    }
    tracemalloc.start()
    try:
        for path, reason in cases.items():
            start = time.process_time()
            with pytest.raises(ValueError, match=reason):
                ne.load(path)
            assert time.process_time() - start < 5
        assert tracemalloc.get_traced_memory()[1] < 4 * 2**20
    finally:
        tracemalloc.stop()


def test_damaged_bytes_give_a_clear_error_or_change_nothing(good, tmp_path):
    content, rng, path = good.read_bytes(), np.random.default_rng(1), tmp_path / "damaged.npz"
    expected = ne.estimate(ne.load(good), Z)
    for i in range(600):
        damaged, at = bytearray(content), rng.integers(len(content))
        if i % 3 == 0:
            del damaged[at:]
        else:
            damaged[at : at + rng.integers(9)] = rng.bytes(rng.integers(1, 9)) if i % 3 == 1 else b"\xff" * 4
        path.write_bytes(damaged)
        try:
            estimator = ne.load(path)
        except ValueError as error:
            assert "cannot load" in str(error) and len(str(error)) < 700
        else:
            np.testing.assert_array_equal(ne.estimate(estimator, Z), expected)


def places(value):
    """Every container in a description, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["point", "censored", "interval"])
def test_a_damaged_description_or_array_gives_a_clear_error_or_a_usable_estimator(kind, tmp_path):
    (make, apply), good, path = KINDS[kind], tmp_path / "good.npz", tmp_path / "damaged.npz"
    ne.save(make(), good)
    document, rng = description(good), np.random.default_rng(1)
    values = [None, -1, 0, 10**20, 0.5, "x", [], [[1]], {"float": "nan"}, {"array": 0}, {"type": "Masking"}]

    def damaged():
        for container, key in list(places(document)):
            kept = container[key]
            for i in rng.permutation(len(values))[:3]:
                container[key] = values[i]
                yield altered(good, path, document)
            container[key] = kept
        with np.load(good) as file:
            for name, array in file.items():
                for other in (array[1:], array[..., 1:], array[None], array.sum()):
                    yield altered(good, path, **{name: npy(other)})

    for file in damaged():
        try:
            estimator = ne.load(file)
        except ValueError as error:
            assert "cannot load" in str(error)
            continue
        assert repr(estimator).startswith(type(estimator).__name__)
        try:
            assert len(apply(estimator, Z)) == len(Z)
        except ValueError as error:  # It is now an estimator for other data, or an untrained one.
            assert any(word in str(error) for word in ("data set", "untrained", "shape", "tau", "file was altered"))


def test_a_failed_save_leaves_the_old_file_whole(good, tmp_path):
    resource = pytest.importorskip("resource")
    path, estimator = tmp_path / "e.npz", ne.load(good)
    path.write_bytes(b"old")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"too large.*e\.npz'"):
            ne.save(estimator, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    with pytest.raises(TypeError, match="save takes an estimator"):
        ne.save(path, estimator)
    with pytest.raises(ValueError, match="cannot hold a Own"):
        ne.save(type("Own", (ne.PointEstimator,), {})(toys.small()), path)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"e.npz": b"old"}


def test_saving_over_a_file_keeps_its_mode_and_links_to_it(good, tmp_path):
    (tmp_path / "e.npz").touch(0o600)
    (tmp_path / "link").symlink_to("e.npz")
    ne.save(ne.load(good), tmp_path / "link")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "e.npz").stat().st_mode & 0o777 == 0o600
    assert ne.load(tmp_path / "e.npz").names == tuple(NAMES)

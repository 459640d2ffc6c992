"""Users' torch modules as psi, phi or the whole network, and losses that are functions of tensors."""

import copy
import pickle
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from torch import nn as tn
from toys import normal_mean, normal_posterior, quick

import pyneuralestimators as ne
from pyneuralestimators import nn
from pyneuralestimators.data.layout import Batch
from pyneuralestimators.estimators.build import built
from pyneuralestimators.training.optimisers import Adam

pytestmark = pytest.mark.filterwarnings("ignore::pyneuralestimators.ExtrapolationWarning")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def dense(inputs, outputs, activation=tn.SiLU):
    layers = tn.Linear(inputs, 32), tn.BatchNorm1d(32), activation(), tn.Dropout(0.05), tn.Linear(32, outputs)
    return tn.Sequential(*layers)


class Pooling(tn.Module):
    """A DeepSet as a torch user writes it, for any m."""

    def __init__(self, outputs, inputs=0):
        super().__init__()
        self.psi, self.phi = (
            tn.Linear(1, 8),
            tn.Sequential(tn.Linear(9 + inputs, 32), tn.SiLU(), tn.Linear(32, outputs)),
        )

    def forward(self, Z, *X):
        size = Z.new_full((len(Z), 1), Z.shape[1]).log()
        return self.phi(torch.cat([self.psi(Z).mean(1), size, *X], dim=1))


PLACES = {
    "psi": lambda n: nn.DeepSet(dense(1, 8), nn.Chain(nn.Dense(32, "swish"), nn.Dense(n))),
    "phi": lambda n: nn.DeepSet(nn.Dense(8), dense(8, n)),
    "both": lambda n: nn.DeepSet(dense(1, 8), dense(8, n)),
    "whole": lambda n: dense(10, n),
}
KINDS = [ne.PointEstimator, ne.IntervalEstimator, ne.QuantileEstimator, ne.PosteriorEstimator, ne.RatioEstimator]
Z = normal_mean(np.linspace(-1.5, 1.5, 100), np.random.default_rng(2))
MEAN, SD = normal_posterior(Z)


def centre(estimator, Z):
    if isinstance(estimator, ne.IntervalEstimator):
        return ne.interval(estimator, Z).mean(axis=-1)[:, 0]
    return ne.estimate(estimator, Z)[:, 0]


@pytest.mark.parametrize(
    ("kind", "place"), [*zip(KINDS, [*PLACES, "psi"], strict=True), *zip(KINDS, ["whole", *PLACES], strict=True)]
)
def test_each_kind_learns_the_posterior_and_comes_back_from_its_file(kind, place, tmp_path):
    outputs = 1 if kind is ne.PointEstimator else 4
    estimator = quick(kind(PLACES[place](outputs)), K=3000, epochs=3)
    found = centre(estimator, Z[::5])
    assert np.abs(found - MEAN[::5]).mean() < 0.35 * SD[0]
    ne.save(estimator, tmp_path / "file")
    assert_array_equal(centre(ne.load(tmp_path / "file", network=PLACES[place](outputs)), Z[::5]), found)
    assert_array_equal(centre(pickle.loads(pickle.dumps(estimator)), Z[::5]), found)


def test_a_classifier_gives_the_posterior_probability_and_refuses_a_softmax():
    data = {"sampler": lambda K, rng: rng.integers(2, size=K), "simulator": lambda k, rng: normal_mean(k / 2, rng)}
    classifier = quick(ne.ModelClassifier(dense(10, 2), models=["a", "b"]), **data, K=4000, epochs=3)
    exact = 1 / (1 + np.exp(10 / 8 - Z[40:70].sum(axis=1) / 2))
    assert np.abs(ne.estimate(classifier, Z[40:70])[:, 1] - exact).mean() < 0.05
    with pytest.raises(ValueError, match="ends in a softmax"):
        quick(ne.ModelClassifier(tn.Sequential(dense(10, 2), tn.Softmax(1)), models=["a", "b"]), **data)


@pytest.mark.parametrize("use_gpu", [False, pytest.param(True, marks=pytest.mark.cuda)])
def test_the_module_and_torchs_generator_are_left_alone_and_the_seed_fixes_dropout(use_gpu):
    module = dense(10, 1).double()
    before, state = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    first, again = (quick(module, use_gpu=use_gpu) for _ in range(2))
    assert_array_equal(first.fit.weights, again.fit.weights)
    assert torch.equal(state, torch.get_rng_state()) and module.training
    assert all(
        torch.equal(x, before[name]) and x.dtype == before[name].dtype for name, x in module.state_dict().items()
    )
    assert all(x.grad is None for x in module.parameters())

    found = ne.estimate(first, Z)
    module[0].weight.data.zero_()
    module[2] = tn.Tanh()
    with ThreadPoolExecutor(4) as threads:
        each = list(threads.map(lambda z: ne.estimate(copy.copy(first) if z[0] > 1 else first, z), Z))
    assert_allclose(each, found, atol=1e-5)


def test_steps_are_those_of_torchs_own_adam():
    """With one batch, training is the loop that a torch user would write."""
    module = tn.Sequential(tn.Linear(10, 6, bias=False), tn.BatchNorm1d(6), tn.Tanh(), tn.Linear(6, 1))
    estimator = quick(module, standardise=False, learning_rate=1e-12, epochs=1)
    network, objective = built(estimator, "torch", False), estimator.objective("absolute-error")[0]
    start = np.concatenate([x.detach().numpy().T.ravel() for x in [*module.parameters(), *module.buffers()]])
    network.set_weights(start.astype("f4"))
    x, y = Z.astype("f4"), MEAN[:, None].astype("f4")
    batch, rule = Batch(x.reshape(-1, 1), np.full(100, 10), x[:, :0]), partial(Adam((), network.size), rate=0.01)
    optimiser = torch.optim.Adam(module.parameters(), 0.01)
    for _ in range(5):
        network.train(batch, np.hstack([y, y]), objective, 100, rule, 0)
        optimiser.zero_grad()
        tn.functional.l1_loss(module(torch.tensor(x)), torch.tensor(y)).backward()
        tn.utils.clip_grad_norm_(module.parameters(), 2)
        optimiser.step()
    assert_allclose(network.evaluate(batch), module.eval()(torch.tensor(x)).detach(), atol=1e-5)


class Recording(tn.Module):
    """Gives the first and the second value in torch's order of whatever it takes, if that has the shape wanted."""

    def __init__(self, shape, convolution=None):
        super().__init__()
        self.shape, self.convolution, self.weight = shape, convolution, tn.Parameter(torch.zeros(()))

    def forward(self, x):
        assert x.shape[1:] == self.shape
        return x.view(len(x), -1)[:, [1, -2]] + 0 * self.weight


@pytest.mark.parametrize(
    ("replicate", "wanted", "convolution", "order"),
    [
        ((5,), (5,), None, (0,)),
        ((5, 3), (5, 3), None, (0, 1)),
        ((4, 5, 3), (4, 5, 3), None, (0, 1, 2)),
        ((5,), (1, 5), tn.Conv1d, (0,)),
        ((5, 3), (3, 5), tn.Conv1d, (1, 0)),
        ((4, 5), (4, 5), tn.Conv2d, (0, 1)),
        ((4, 5), (1, 4, 5), tn.Conv2d, (0, 1)),
        ((4, 5, 3), (3, 4, 5), tn.Conv2d, (2, 0, 1)),
        ((3, 4, 5), (3, 4, 5), tn.Conv2d, (0, 1, 2)),
        ((3, 4, 5, 2), (2, 3, 4, 5), tn.Conv3d, (3, 0, 1, 2)),
    ],
)
@pytest.mark.parametrize("whole", [False, True])
def test_a_module_gets_each_value_in_its_place(replicate, wanted, convolution, order, whole):
    rng = np.random.default_rng(1)
    Z = rng.normal(size=(40, 1, *replicate))
    module = Recording(wanted, convolution and convolution(1, 1, 1))
    network = module if whole else nn.DeepSet(module, tn.Identity())
    with pytest.warns(UserWarning, match="did not improve"):
        estimator = quick(network, theta_train=rng.normal(size=(40, 2)), Z_train=Z, standardise=False, epochs=1)
    expected = Z[:, 0].transpose(0, *np.add(order, 1)).reshape(40, -1)[:, [1, -2]]
    assert_allclose(ne.estimate(estimator, Z, extrapolate=True), expected, atol=1e-6)


def test_a_whole_module_takes_any_m_and_X():
    def simulator(theta, rng):
        X = rng.normal(size=len(theta))
        return normal_mean(theta[:, 0] + X, rng, m=(8, 10)), X

    estimator = quick(Pooling(1, inputs=1), simulator=simulator, K=3000, epochs=3)
    rng = np.random.default_rng(2)
    Z, X = simulator(rng.normal(size=(100, 1)), rng)
    exact, _ = normal_posterior([z - x for z, x in zip(Z, X, strict=True)])
    assert np.abs(ne.estimate(estimator, Z, X)[:, 0] - exact).mean() < 0.07
    assert ne.summarystatistics(estimator, Z, X).shape == (100, 1)


def test_intervals_shrink_with_m_though_phi_has_no_input_for_it(tmp_path):
    def network():
        return nn.DeepSet(tn.Linear(1, 4), tn.Sequential(tn.Linear(5, 16), tn.SiLU(), tn.Linear(16, 3)))

    def simulator(theta, rng):
        X = rng.normal(size=len(theta))
        return normal_mean(theta[:, 0] + X, rng, m=(2, 40)), X

    ne.save(quick(ne.PosteriorEstimator(network()), simulator=simulator, K=4000, epochs=3), tmp_path / "file")
    Z = [stats.norm.ppf(np.arange(0.5, m) / m) + 1 for m in (4, 35)]
    draws = ne.sampleposterior(ne.load(tmp_path / "file", network=network()), Z, 4000, X=[1.0, 1.0], seed=1)[..., 0]
    assert_allclose(draws.std(axis=1), [5**-0.5, 1 / 6], rtol=0.2)
    assert_allclose(draws.mean(axis=1), 0, atol=0.1)


class Recurrent(tn.Module):
    def __init__(self, batch_first=True):
        super().__init__()
        self.gru, self.last = tn.GRU(2, 8, batch_first=batch_first), tn.LazyLinear(1)
        self.register_buffer("order", torch.randperm(8))

    def forward(self, x):
        return self.last(self.gru(x)[0].mean(1)[:, self.order]).squeeze(1)


SERIES = {"simulator": lambda theta, rng: normal_mean(theta, rng).reshape(-1, 1, 5, 2)}


def test_recurrent_and_lazy_layers_and_random_buffers_train_and_load(tmp_path):
    ensemble = quick(ne.Ensemble([ne.PointEstimator(Recurrent()) for _ in range(2)]), **SERIES, K=2000, epochs=3)
    ne.save(ensemble, tmp_path / "file")
    found = ne.estimate(ne.load(tmp_path / "file", network=Recurrent()), Z.reshape(-1, 1, 5, 2))
    assert np.abs(found[:, 0] - MEAN).mean() < 0.1


@pytest.mark.parametrize(
    ("ending", "level", "unit"),
    [([], 1e4, 1), ([tn.Softplus()], 4, 1e3), ([tn.ReLU(True)], 4, 1e3), ([tn.Sigmoid()], 5, 0.1)],
    ids=["linear", "softplus", "relu", "sigmoid"],
)
def test_parameters_are_standardised_as_far_as_the_last_layer_allows(ending, level, unit):
    module = tn.Sequential(tn.Linear(10, 16), tn.SiLU(), tn.Linear(16, 1), *ending)
    module[2].bias.data.fill_(1)
    data = {"sampler": {"mu": stats.norm(level * unit, unit)}, "simulator": lambda mu, rng: normal_mean(mu / unit, rng)}
    found = ne.estimate(quick(module, **data, K=3000, epochs=4), Z + level)[:, 0] / unit
    assert np.abs(found - level - MEAN).mean() < 0.1


def test_frozen_parameters_stay_and_so_does_a_frozen_psi():
    psi = tn.Sequential(tn.Linear(1, 4), tn.Linear(4, 4))
    psi[0].requires_grad_(False)
    psi[1].bias.requires_grad_(False)
    first = quick(nn.DeepSet(psi, dense(4, 1)), optimiser="soap")
    start, found = tn.utils.parameters_to_vector(psi.parameters()).detach().numpy(), first.fit.weights[:28]
    assert_array_equal(found[[*range(8), *range(24, 28)]], start[[*range(8), *range(24, 28)]])
    assert not np.isin(found[8:24], start).any()
    second = quick(first, freeze_summary_network=True)
    assert_array_equal(second.fit.weights[:28], found)
    assert (second.fit.weights != first.fit.weights).any()


def test_a_file_holds_no_code_and_takes_only_the_module_that_it_was_made_with(tmp_path):
    path = tmp_path / "estimator.npz"
    estimator = quick(PLACES["psi"](1), savepath=tmp_path)
    assert all(name.endswith(".npy") for name in zipfile.ZipFile(path).namelist())
    assert_array_equal(ne.estimate(ne.load(path, network=dense(1, 8)), Z), ne.estimate(estimator, Z))
    for network, message in [
        (None, "weights of .*Sequential.*pass it as network="),
        (dense(1, 8, tn.ReLU), "computes something else"),
        (dense(1, 9), r"lacks the arrays \['4.bias \(8,\)'"),
        (dense(2, 8), "fails on each form"),
        (nn.DeepSet(nn.Dense(8), dense(8, 1)), "in the place where training had it"),
        (nn.mlp(), "must be a DeepSet"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            ne.load(path, network=network)
    ne.save(quick(), path)
    with pytest.raises(ValueError, match="holds its own network"):
        ne.load(path, network=dense(1, 8))


class AlwaysDropping(tn.Linear):
    def forward(self, x):
        return super().forward(tn.functional.dropout(x))


@pytest.mark.parametrize(
    ("network", "options", "message"),
    [
        (lambda: dense(7, 1), {}, r"(?s)fails on each form.*\(N, 10\): mat1"),
        (lambda: tn.GRU(10, 1), {}, "gives a tuple"),
        (lambda: Recurrent(batch_first=False), SERIES, "batch_first=True"),
        (lambda: AlwaysDropping(10, 1), {}, "training=self.training"),
        (lambda: dense(10, 3), {}, "3 outputs"),
        (lambda: tn.Linear(10, 1), {"m": (8, 10)}, "fails on a batch"),
        (lambda: dense(10, 1), {"m": (8, 10)}, "batch normalisation would erase"),
        (lambda: nn.Chain(dense(10, 1)), {}, "may be psi, phi or the whole"),
        (lambda: dense(10, 1), {"engine": "julia"}, "runs only on torch"),
        (lambda: nn.mlp(), {"loss": tn.L1Loss(), "engine": "julia"}, "Python loss L1Loss runs only on torch"),
        (lambda: nn.mlp(), {"loss": lambda a, b: np.abs(np.asarray(a - b)).mean()}, "operations of torch"),
        (lambda: nn.mlp(), {"loss": lambda a, b: (a - b).detach().abs()}, "that have a gradient"),
        (lambda: nn.mlp(), {"loss": lambda a, b: (a - b.T).abs()}, "got the shape"),
        (lambda: ne.PosteriorEstimator(nn.mlp()), {"loss": tn.L1Loss()}, "has its own loss"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(network, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        quick(network(), **options)


def pinball(estimate, truth):
    return (estimate - truth) * ((estimate > truth).float() - 0.8)


@pytest.mark.parametrize(
    "loss",
    [pinball, lambda a, b: pinball(a, b).sum(1), lambda a, b: 1e-6 * pinball(a, b).mean()],
    ids=["Kd", "K", "mean"],
)
def test_a_python_loss_gives_its_bayes_estimator_in_the_users_units(loss, tmp_path, monkeypatch):
    monkeypatch.setenv("PYNEURALESTIMATORS_ENGINE", "julia")
    data = {"sampler": {"mu": stats.norm(500, 100)}, "simulator": lambda theta, rng: normal_mean(theta / 100 - 5, rng)}
    estimator = quick(nn.mlp(), **data, loss=loss, K=3000, epochs=3, savepath=tmp_path)
    found = ne.estimate(estimator, Z, engine="numpy")[:, 0] / 100 - 5
    assert np.abs(found - stats.norm(MEAN, SD).ppf(0.8)).mean() < 0.05


def test_a_python_loss_sees_parameters_that_are_trained_as_logarithms():
    data = {"sampler": {"scale": stats.lognorm(2)}, "simulator": lambda theta, rng: normal_mean(np.log(theta) / 2, rng)}
    estimator = quick(nn.mlp(), **data, loss=lambda a, b: pinball(a.log(), b.log()), K=3000, epochs=3)
    assert estimator.fit.link.logged.all()
    assert np.abs(np.log(ne.estimate(estimator, Z)[:, 0]) / 2 - stats.norm(MEAN, SD).ppf(0.8)).mean() < 0.05

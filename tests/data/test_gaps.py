import numpy as np
import pytest
import xarray as xr
from scipy import ndimage, stats

from pyneuralestimators.data.gaps import draw_gaps, encodedata, removedata

PATTERNS = ["random", "clouds", "stripes", "block"]


@pytest.mark.parametrize(
    "Z",
    [
        np.array([[1, np.nan], [0, 4]]),
        [[1, None], [0, 4]],
        np.ma.array([[1, 7], [0, 4]], mask=[[0, 1], [0, 0]]),
        np.ma.masked_invalid([[1, np.inf], [0, 4]]),
        xr.DataArray(np.array([[1, -999], [0, 4]], dtype="int16"), attrs={"_FillValue": -999}),
    ],
)
def test_encodedata_reads_every_kind_of_gap(Z):
    np.testing.assert_array_equal(encodedata(Z, c=-1), [[[1, 1], [-1, 0]], [[0, 1], [4, 1]]])


def test_encodedata_keeps_lists_labels_and_precision():
    encoded = encodedata([np.ones((2, 3), "float32"), np.full((5, 3), np.nan)])
    assert [z.shape for z in encoded] == [(2, 3, 2), (5, 3, 2)]
    assert encoded[0].dtype == np.float32
    assert not encoded[1].any()
    labelled = encodedata(xr.DataArray([2, np.nan], coords={"x": [10, 20]}))
    assert labelled.dims == ("x", "encoding")
    assert labelled.sel(x=10, encoding="data") == 2


@pytest.mark.parametrize("pattern", [*PATTERNS, tuple(PATTERNS)])
@pytest.mark.parametrize("seed", range(10))
def test_exactly_the_proportion_goes_and_the_rest_is_untouched(pattern, seed):
    rng = np.random.default_rng(seed)
    grid = tuple(rng.integers(1, 14, size=rng.integers(1, 4)))
    Z = rng.normal(size=(3, 2, *grid))
    before = Z.copy()
    axes = tuple(range(2, Z.ndim))
    for proportion in (0, rng.random(), 1):
        removed = removedata(Z, proportion, seed, pattern=pattern, axes=axes)
        gaps = np.isnan(removed)
        assert (gaps.sum(axis=axes) == round(proportion * np.prod(grid))).all()
        np.testing.assert_array_equal(removed[~gaps], Z[~gaps])
        np.testing.assert_array_equal(removed, removedata(Z, proportion, seed, pattern=pattern, axes=axes))
    np.testing.assert_array_equal(Z, before)


def test_each_field_draws_its_proportion_and_cells_are_alike():
    gaps = np.isnan(removedata(np.zeros((1500, 2, 16, 16), dtype=int), rng=1))
    proportions = gaps.mean(axis=(2, 3))
    assert stats.kstest(proportions.ravel(), stats.uniform(0.2, 0.6).cdf).pvalue > 0.001
    assert abs(np.corrcoef(proportions.T)[0, 1]) < 0.1
    np.testing.assert_allclose(gaps.mean(axis=(0, 1)), 0.5, atol=0.04)


def test_patterns_look_like_their_names():
    rng = np.random.default_rng(1)
    random, clouds, stripes, block = (draw_gaps(300, (24, 32), 0.3, pattern, rng) for pattern in PATTERNS)
    assert np.diff(random).mean() == pytest.approx(2 * 0.3 * 0.7, abs=0.01)
    assert np.diff(clouds).mean() < 0.15
    assert {1, 8} <= {ndimage.label(gaps)[1] for gaps in clouds}
    for gaps in stripes:  # all lines but one are wholly present or wholly missing
        assert min((gaps.any(axis) != gaps.all(axis)).sum() for axis in (0, 1)) <= 1
    for gaps in block:
        (box,) = ndimage.find_objects(ndimage.label(gaps)[0])
        assert (~gaps[box]).sum() < max(gaps[box].shape)
    assert block.any(axis=0).mean() > 0.95


def test_user_masks_are_true_where_missing():
    masks = np.array([np.eye(3), 1 - np.eye(3)], dtype=bool)
    assert (np.isnan(removedata(np.ones((4, 3, 3)), pattern=masks[0])) == masks[0]).all()
    drawn = np.isnan(removedata(np.ones((50, 3, 3)), rng=1, pattern=masks))
    assert {gaps.tobytes() for gaps in drawn} == {mask.tobytes() for mask in masks}


def test_layouts():
    assert np.isnan(removedata([1, 2, 3, 4], 0.5)).sum() == 2
    sets = removedata([np.ones((2, 4, 4)), np.ones((1, 6, 6)), np.ones((3, 4, 4))], 0.25)
    assert [np.isnan(z).sum(axis=(1, 2)).tolist() for z in sets] == [[4, 4], [9], [4, 4, 4]]
    channels = np.isnan(removedata(np.ones((5, 4, 4, 2)), 0.5, rng=1, axes=(-3, -2)))
    assert (channels[..., 0] == channels[..., 1]).all()
    assert (channels.sum(axis=(1, 2)) == 8).all()
    field = xr.DataArray(np.ones((4, 3, 5)), dims=("y", "time", "x"), coords={"time": [7, 8, 9]})
    assert (removedata(field, 0.5, axes=("y", "x")).sel(time=8).count() == 10).all()
    assert np.isnan(removedata(np.ma.array([1, 2], mask=[1, 0]), 0)).tolist() == [True, False]


@pytest.mark.parametrize("proportion", [-0.1, 25, np.nan, (0.8, 0.2), (0.5, 1.5), (0.1, 0.2, 0.3), "half"])
def test_bad_proportions(proportion):
    with pytest.raises(ValueError, match=r"proportion must be a number in \[0, 1\]"):
        removedata(np.ones((4, 4)), proportion)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda Z: removedata(Z, pattern="fog"), "clouds.*fog"),
        (lambda Z: removedata(Z, pattern=np.ones((4, 4))), "boolean"),
        (lambda Z: removedata(Z, pattern=np.ones((3, 4), bool)), r"\(4, 4\).*\(3, 4\)"),
        (lambda Z: removedata(Z, axes=(0, 2)), r"axes.*\(0, 2\)"),
        (lambda Z: removedata(1.0), "single number"),
        (lambda Z: encodedata([Z, Z * np.inf]), r"data set 1 has inf at index \(0, 0\)"),
        (lambda Z: encodedata(Z, c=np.nan), "finite"),
        (lambda Z: encodedata(Z * 1j), "real numbers"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(np.ones((4, 4)))

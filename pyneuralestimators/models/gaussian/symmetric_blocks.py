"""Exact simulation on small grids, from Cholesky factors that the grid's symmetries make small.

An isotropic covariance does not change when the grid is reflected. So the parts of a field that are even or odd under
the two reflections are independent, and in a basis of such parts the covariance matrix has four diagonal blocks. A
square grid can also be transposed, which halves two of the blocks and makes the other two equal. On 16 × 16, one
factorisation of size 256 becomes five, of sizes 64, 36, 36, 28 and 28.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .covariance import Array, Covariance, Grid, distinct_distances, square_root

_BATCH_VALUES = 2**17  # numbers in one batch of matrices or of noise, chosen to stay in cache


class _Block(NamedTuple):
    size: int
    copies: int  # how many diagonal blocks are equal to this one
    entries: Any  # sparse (size², distances): from the covariance at each distinct distance to the lower triangle


def simulate(grid: Grid, covariances: Sequence[Covariance], out: Sequence[Array], rng: np.random.Generator) -> None:
    """Fill each ``out[k]``, shaped ``(m, H, W)``, with mean-zero fields of covariance ``covariances[k]``."""
    blocks, basis = _decompose(grid)
    distances, _ = distinct_distances(grid)
    most = max(len(fields) for fields in out)
    replicates = min(most, max(1, _BATCH_VALUES // grid.cells))
    batch = max(1, _BATCH_VALUES // max(replicates * grid.cells, *(block.size**2 for block in blocks)))
    for start in range(0, len(out), batch):
        targets = out[start : start + batch]
        values = np.stack([covariance(distances) for covariance in covariances[start : start + batch]], axis=1)
        factors = [square_root((block.entries @ values).T.reshape(-1, block.size, block.size)) for block in blocks]
        m = max(len(fields) for fields in targets)
        for first in range(0, m, replicates):
            shape = (len(targets), min(replicates, m - first))
            parts = [
                (rng.standard_normal((shape[0], shape[1] * block.copies, block.size)) @ L.mT).reshape(*shape, -1)
                for block, L in zip(blocks, factors, strict=True)
            ]
            drawn = (basis @ np.concatenate(parts, axis=2).reshape(-1, grid.cells).T).T.reshape(*shape, *grid.shape)
            for fields, source in zip(targets, drawn, strict=True):
                fields[first : first + replicates] = source[: max(0, len(fields) - first)]


@lru_cache(maxsize=4)
def _decompose(grid: Grid) -> tuple[list[_Block], Any]:
    """The distinct blocks, and the sparse orthogonal matrix whose columns are their bases in turn."""
    from scipy import sparse

    H, W = grid.shape
    even_even, odd_odd, even_odd, odd_even = (
        sparse.kron(_reflected(H, row), _reflected(W, column), format="csc")
        for row, column in ((1, 1), (-1, -1), (1, -1), (-1, 1))
    )
    if H == W > 1 and grid.spacing[0] == grid.spacing[1]:
        groups = [[even_odd, even_odd[np.arange(H * W).reshape(H, W).T.ravel()]]]
        for basis, side in ((even_even, (H + 1) // 2), (odd_odd, H // 2)):
            groups += [[basis @ _transposed(side, sign)] for sign in (1, -1)]
    else:
        groups = [[even_even], [odd_odd], [even_odd], [odd_even]]
    groups = [group for group in groups if group[0].shape[1]]
    blocks = [_Block(group[0].shape[1], len(group), _entries(grid, group[0])) for group in groups]
    return blocks, sparse.hstack([basis for group in groups for basis in group], format="csr")


def _reflected(size: int, sign: int) -> Any:
    """An orthonormal basis of the vectors that reversal multiplies by ``sign``."""
    first = np.arange((size + (sign > 0)) // 2)
    return _pairs(size, first, size - 1 - first, sign)


def _transposed(side: int, sign: int) -> Any:
    """An orthonormal basis of the flattened square matrices that transposition multiplies by ``sign``."""
    i, j = np.triu_indices(side, 0 if sign > 0 else 1)
    return _pairs(side * side, i * side + j, j * side + i, sign)


def _pairs(size: int, first: Any, second: Any, sign: int) -> Any:
    """The unit vectors along e[first] + sign · e[second], as sparse columns."""
    from scipy import sparse

    weights = np.where(first == second, 0.5, np.sqrt(0.5))
    places = (np.r_[first, second], np.tile(np.arange(len(first)), 2))
    return sparse.csc_array((np.r_[weights, sign * weights], places), shape=(size, len(first)))


def _entries(grid: Grid, basis: Any) -> Any:
    """The linear map from covariances at the distinct distances to the lower triangle of basisᵀ C basis.

    C q_b has the same symmetry as q_a, so q_aᵀ C q_b = (C q_b)[r] / q_a[r] for any cell r where q_a is not zero.
    """
    from scipy import sparse

    distances, index = distinct_distances(grid)
    basis = basis.tocsc()
    basis.eliminate_zeros()
    size, starts = basis.shape[1], basis.indptr[:-1]
    row, column = np.divmod(basis.indices, grid.shape[1])
    owner = np.repeat(np.arange(size), np.diff(basis.indptr))
    a, term = np.nonzero(np.arange(size)[:, None] >= owner)
    r = starts[a]
    lag = index[np.abs(row[r] - row[term]), np.abs(column[r] - column[term])]
    weights = basis.data[term] / basis.data[r]
    return sparse.csr_array((weights, (a * size + owner[term], lag)), shape=(size * size, len(distances)))

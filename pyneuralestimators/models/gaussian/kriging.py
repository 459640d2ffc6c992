"""The distribution of a mean-zero Gaussian field's gaps given its observed cells, from dense matrices.

Subscript 1 stands for the observed cells and 2 for the gaps.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .covariance import Array, Covariance, square_root

DENSE = 4096
"""Up to this many cells or observations, a dense matrix is affordable."""
_THREADED = 1024  # the size of matrix above which more BLAS threads help
_BLAS_LOCK = threading.RLock()  # the limit is process-wide, so two threads must not set and restore it in turn


@contextmanager
def blas_threads(size: int) -> Iterator[None]:
    """Hold BLAS to one thread for small matrices. On busy cores its threads wait for each other, 30 times as long."""
    if size > _THREADED:
        yield
    else:
        with _BLAS_LOCK, _blas().limit(limits=1):
            yield


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (scipy brings a BLAS of its own, which must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def condition(C: Array, observed: Array) -> tuple[Array, Array]:
    """The means C₂₁ C₁₁⁻¹ z₁, ``(m, n₂)``, and a factor of the covariance C₂₂ − C₂₁ C₁₁⁻¹ C₁₂, ``(n₂, n₂)``.

    ``C`` has the observed cells first, and ``observed`` holds the z₁ of m fields, ``(m, n₁)``.
    """
    from scipy.linalg import lapack, solve_triangular

    n = observed.shape[1]
    if n == 0 or C[0, 0] == 0:
        return np.zeros((len(observed), len(C) - n)), square_root(C[n:, n:])

    # One Cholesky factor holds both answers.
    L, failed = lapack.dpotrf(C.T, lower=True)
    if not failed and L.diagonal().min() ** 2 > 1e-10 * C[0, 0]:
        return (L[n:, :n] @ solve_triangular(L[:n, :n], observed.T, lower=True, check_finite=False)).T, L[n:, n:]

    L, kept, white = whitened(C[:n, :n], observed)
    cross = solve_triangular(L, C[kept, n:], lower=True, check_finite=False)
    return white @ cross, square_root(C[n:, n:] - cross.T @ cross)


def whitened(C: Array, observed: Array) -> tuple[Array, NDArray[np.intp], Array]:
    """A lower factor L of C₁₁, the observations that its rows stand for, and L⁻¹ z₁ as a row for each field.

    In a very smooth field some observations fix the others to working precision. Pivoting keeps only the former.
    """
    from scipy.linalg import lapack, solve_triangular

    L, pivots, rank, _ = lapack.dpstrf(C, lower=True)
    L, kept = np.asfortranarray(L[:rank, :rank]), pivots[:rank] - 1
    return L, kept, solve_triangular(L, observed.T[kept], lower=True, check_finite=False).T


def fill(C: Array, observed: Array, nsims: int, rng: np.random.Generator | None) -> Array:
    """Conditional draws ``(nsims, m, n₂)``, or the means ``(1, m, n₂)`` if there is no ``rng``. See ``condition``."""
    with blas_threads(len(C)):
        means, factor = condition(C, observed)
        if rng is None:
            return means[None]
        noise = rng.standard_normal((nsims * len(observed), len(factor))) @ factor.T
    return means + noise.reshape(nsims, *means.shape)


def log_density(C: Array, covariance: Covariance, observed: Array) -> float:
    """The sum over m fields of −(n₁ log 2π + log |C₁₁| + z₁ᵀ C₁₁⁻¹ z₁) / 2. ``C`` is C₁₁, and is overwritten."""
    from scipy.linalg import lapack, solve_triangular

    L, failed = lapack.dpotrf(C.T, lower=True, overwrite_a=True)
    if failed:
        raise ValueError(
            f"{covariance} is singular to working precision at these places; a small nugget, such as 1e-8 times the "
            "variance, cures that"
        )
    white = solve_triangular(L, observed.T, lower=True, check_finite=False)
    constant = observed.size * np.log(2 * np.pi) / 2 + len(observed) * np.log(L.diagonal()).sum()
    return float(-constant - (white**2).sum() / 2)

"""From a gradient to a change of the weights, for every engine.

SOAP (Vyas et al. 2024) is Adam in a rotated basis. For a layer whose weights have the gradient
``G``, the basis is that of the eigenvectors of the running means of ``G Gᵀ`` and ``Gᵀ G``. Correlated inputs then no
longer slow learning, and the summaries of a data set are as a rule highly correlated.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from ..data.layout import split_weights
from ..nn.base import Shape

Vector = NDArray[np.float32]

CLIP = 2.0
"""A gradient with a larger Euclidean norm is scaled down to this."""
WIDEST = 300
"""A side of a matrix that is longer than this is not rotated."""
LARGE = 200_000
"""A network with more weights than this takes Adam by default, since rotating them would outlast its gradient."""
REFRESH = 20
"""The most steps between one basis and the next."""
RAMP = 1e-2
"""As a share of the mean eigenvalue, the most that is added to any."""


class Adam:
    """Adam with the constants of Flux."""

    rate = 5e-3
    """The greatest learning rate, unless another is asked for."""
    beta_1, beta_2, epsilon = 0.9, 0.999, 1e-8

    def __init__(self, shapes: Sequence[Shape], size: int) -> None:
        self.steps = np.zeros(1, np.float32)
        self.first = np.zeros(size, np.float32)
        self.second = np.zeros(size, np.float32)

    @property
    def count(self) -> int:
        """The number of steps so far."""
        return int(self.steps[0])

    def _arrays(self) -> list[NDArray]:
        return [self.first, self.second, self.steps]

    def state(self) -> Vector:
        """All that later steps depend on."""
        return np.concatenate([array.ravel() for array in self._arrays()])

    def restore(self, state: Vector) -> None:
        """A state of another size is one that release 0.1.0 wrote on Julia. The moments then start afresh."""
        if len(state) != sum(array.size for array in self._arrays()):
            return
        start = 0
        for array in self._arrays():
            array[...] = state[start : start + array.size].reshape(array.shape)
            start += array.size

    def __call__(self, gradient: Vector, rate: float) -> Vector:
        """What to subtract from the weights. ``gradient`` is overwritten."""
        norm = math.sqrt(np.einsum("i,i->", gradient, gradient))
        if not math.isfinite(norm):  # The next risk then shows that training has failed.
            return np.full_like(gradient, np.nan)
        if norm > CLIP:
            gradient *= CLIP / norm
        self.steps += 1
        return self._change(gradient, rate)

    def _change(self, gradient: Vector, rate: float) -> Vector:
        steps = self.count
        self.first *= self.beta_1
        self.first += (1 - self.beta_1) * gradient
        gradient *= gradient
        gradient *= 1 - self.beta_2
        self.second *= self.beta_2
        self.second += gradient
        if steps % 100 == 0:  # The moments of a dead unit would sink to subnormal numbers, which are very slow.
            self.first[np.abs(self.first) < 1e-20] = 0
            self.second[self.second < 1e-30] = 0

        correction = math.sqrt(1 - self.beta_2**steps)
        change = np.sqrt(self.second, out=gradient)
        change += self.epsilon * correction
        np.divide(self.first, change, out=change)
        change *= rate * correction / (1 - self.beta_1**steps)
        return change


class Soap(Adam):
    """The moments are held in the rotated basis. Arrays that are no layer's matrix get plain Adam."""

    rate = 1e-2
    beta_1, beta_2 = 0.95, 0.99

    def __init__(self, shapes: Sequence[Shape], size: int) -> None:
        super().__init__(shapes, size)
        alike = defaultdict(list)
        for places in _matrices(shapes):
            alike[places.shape].append(places)
        self.stacks = [_Stack(np.array(group)) for group in alike.values()]

    def _arrays(self) -> list[NDArray]:
        return super()._arrays() + [array for stack in self.stacks for array in stack.arrays()]

    def _change(self, gradient: Vector, rate: float) -> Vector:
        gradients = [gradient.take(stack.places) for stack in self.stacks]
        for stack, own in zip(self.stacks, gradients, strict=True):
            gradient[stack.places] = stack.into_basis(own)
        # A new basis can gather into one entry a mean gradient whose square was spread over thousands. Its step would
        # then be a hundred times the rate. There is no basis at all for the first step, which is left out.
        change = super()._change(gradient, rate).clip(-rate, rate) * (self.count > 1)

        is_due = self.count % min(1 + self.count // 8, REFRESH) == 0
        for stack, own in zip(self.stacks, gradients, strict=True):
            change[stack.places] = stack.out_of_basis(change.take(stack.places))
            stack.record(own, self.beta_2)
            if is_due:
                stack.turn(self.first, self.second)
        return change


OPTIMISERS = {"soap": Soap, "adam": Adam}


def named(name: str | None, shapes: Sequence[Shape], size: int) -> Adam:
    """For a gradient of ``size`` entries, which begins with arrays of these ``shapes``."""
    return OPTIMISERS[name or ("adam" if size > LARGE else "soap")](shapes, size)


class _Stack:
    """Matrices of one shape, each with a basis for its rows and one for its columns."""

    def __init__(self, places: NDArray[np.int64]) -> None:
        self.places = places
        """``(matrices, rows, columns)``: where their entries are in the vector of weights."""
        count = len(places)
        sides = {axis: places.shape[axis] for axis in (1, 2) if 1 < places.shape[axis] <= WIDEST}
        self.products = {axis: np.zeros((count, n, n), np.float32) for axis, n in sides.items()}
        self.bases = {axis: np.tile(np.eye(n, dtype=np.float32), (count, 1, 1)) for axis, n in sides.items()}

    def arrays(self) -> list[NDArray]:
        return [*self.products.values(), *self.bases.values()]

    def record(self, gradients: NDArray, decay: float) -> None:
        transposed = gradients.mT.copy()  # The product of an array with a view of itself takes a slower path.
        for axis, product in self.products.items():
            product *= decay
            product += gradients @ transposed if axis == 1 else transposed @ gradients

    def turn(self, first: Vector, second: Vector) -> None:
        """Find new bases, and take Adam's moments into them."""
        overlaps = {}
        for axis, product in self.products.items():
            product[np.abs(product) < 1e-25] = 0
            # A slight ramp decides among directions that no gradient has had, which rounding would otherwise do.
            ramp = np.diag(np.linspace(0, RAMP, product.shape[1], dtype=np.float32))
            size = product.diagonal(axis1=1, axis2=2).mean(axis=1)
            basis = np.linalg.eigh(product + size[:, None, None] * ramp).eigenvectors
            overlaps[axis] = self.bases[axis].mT @ basis
            self.bases[axis][...] = basis
        first[self.places] = _rotated(first.take(self.places), overlaps)
        second[self.places] = _rotated(second.take(self.places), {axis: o * o for axis, o in overlaps.items()})

    def into_basis(self, matrices: NDArray) -> NDArray:
        return _rotated(matrices, self.bases)

    def out_of_basis(self, matrices: NDArray) -> NDArray:
        return _rotated(matrices, {axis: basis.mT for axis, basis in self.bases.items()})


def _rotated(matrices: NDArray, bases: dict[int, NDArray]) -> NDArray:
    for axis, basis in bases.items():
        matrices = basis.mT @ matrices if axis == 1 else matrices @ basis
    return matrices


def _matrices(shapes: Sequence[Shape]) -> Iterator[NDArray[np.int64]]:
    """The places of each layer's weights as ``(inputs, outputs)``. A bias counts as the weights of one more input."""
    arrays = split_weights(np.arange(sum(map(math.prod, shapes))), shapes)
    for array, following in itertools.pairwise([*arrays, np.empty(0)]):
        if array.ndim < 2:
            continue
        matrix = array.T if array.ndim == 2 else array.reshape(-1, array.shape[-1], order="F")
        has_bias = following.shape == matrix.shape[1:]
        yield np.vstack([matrix, following]) if has_bias else matrix

"""What the filter bases need to know of a symmetry group."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Irrep = TypeVar("Irrep")


class Group(ABC, Generic[Irrep]):
    """A group of rotations, and perhaps reflections, of the plane or of space."""

    ndim: int
    finite: bool
    trivial: Irrep

    @abstractmethod
    def regular(self, max_frequency: int | None) -> list[tuple[Irrep, Array]]:
        """Return the irreps in a regular field, the trivial one first.

        Each comes with the orthonormal rows [irrep size, field size] that extract it.
        """

    @abstractmethod
    def highest_frequency(self, radius: int, kernel_size: int) -> int:
        """Return the highest angular frequency on a filter's ring, as escnn sets it by default."""

    @abstractmethod
    def harmonics(self, frequency: int, directions: Array) -> list[tuple[Irrep, Array]]:
        """Return the angular functions of one frequency, irrep by irrep, as [irrep size, points].

        `directions` holds unit vectors as [ndim, points], with x to the right and y up. Each
        function is even or odd along every axis, which lets a kernel fold mirrored taps.
        """

    @abstractmethod
    def couplings(self, target: Irrep, source: Irrep, stencil: Irrep) -> list[Array]:
        """Return a basis of the invariant tensors [target, source, stencil] (Clebsch-Gordan)."""

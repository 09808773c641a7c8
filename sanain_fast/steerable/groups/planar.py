"""The groups of the plane, C_N, D_N, SO(2) and O(2), in closed form."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import numpy as np

from sanain_fast.steerable.group import MAX_ELEMENTS, Array, Group, Stencils, mirrored_pairs


@dataclass(frozen=True)
class Wave:
    """An irrep, as the complex number z = Σ axes[c]·x[c] of its real components x.

    A turn by α multiplies z by exp(i·frequency·α), and the reflection conjugates it.
    """

    frequency: int
    axes: tuple[complex, ...]


_REAL, _COMPLEX = (1,), (1, 1j)
_MAX_FREQUENCY = 31  # of an SO(2) irrep
_ANGLES = 64  # a mean over this many equal turns is one over SO(2), at those frequencies


class PlanarGroup(Group[Wave]):
    """`turns` equal rotations, or all of them if None, with or without the reflection x → -x.

    A regular field lists the rotations counter-clockwise, then the same after the reflection.
    An SO(2) field lists frequency 0, then the cosine and sine of each further frequency.
    Both orders are escnn's.
    """

    spellings = ("C<N>", "D<N>", "SO2", "O2")
    ndim = 2
    max_kernel_size = 16
    trivial = Wave(0, _REAL)

    def __init__(self, turns: int | None, reflects: bool = False) -> None:
        self.turns = turns
        self.reflects = reflects
        self.finite = turns is not None
        if turns is None:
            self.name = "O2" if reflects else "SO2"
        else:
            self.name = f"{'D' if reflects else 'C'}{turns}"

    @classmethod
    def named(cls, name: str) -> Self | None:
        if name in ("SO2", "O2"):
            return cls(None, name == "O2")
        if not (match := re.fullmatch(r"([CD])([1-9][0-9]*)", name)):
            return None
        turns, reflects = int(match[2]), match[1] == "D"
        if turns * (1 + reflects) > MAX_ELEMENTS:
            raise ValueError(f"group must have at most {MAX_ELEMENTS} elements, got {name!r}")
        return cls(turns, reflects)

    def irreps(self) -> list[Wave]:
        waves = []
        for m in range(_MAX_FREQUENCY + 1 if self.turns is None else self.turns // 2 + 1):
            real = m == 0 or 2 * m == self.turns
            waves.append(Wave(m, _REAL if real else _COMPLEX))
            if real and self.reflects:
                waves.append(Wave(m, (1j,)))  # the reflection negates it
        return waves

    def label(self, irrep: Wave) -> str:
        return f"{irrep.frequency}{'-' if irrep.axes == (1j,) else ''}"

    def matrices(self, irrep: Wave, motions: Array) -> Array:
        turns = (motions[:, 1, 1] - 1j * motions[:, 0, 1]) ** irrep.frequency
        axes = np.where(np.linalg.det(motions)[:, None] > 0, irrep.axes, np.conj(irrep.axes))
        return np.einsum("o,g,gi->goi", np.conj(irrep.axes), turns, axes).real

    def quadrature(self) -> tuple[Array, Array]:
        angles = np.linspace(0, 2 * np.pi, self.turns or _ANGLES, endpoint=False)
        cos, sin = np.cos(angles), np.sin(angles)
        motions = np.stack([cos, -sin, sin, cos], 1).reshape(-1, 2, 2)
        if self.reflects:
            motions = np.concatenate([motions, motions @ np.diag([-1.0, 1.0])])
        return motions, np.full(len(motions), 1 / len(motions))

    def contains(self, motions: Array) -> bool:
        if self.finite:
            return super().contains(motions)
        return self.reflects or bool((np.linalg.det(motions) > 0).all())

    def regular(self) -> list[tuple[Wave, Array]]:
        assert self.turns is not None
        irreps = []
        for m, start in product(range(self.turns // 2 + 1), _COMPLEX if self.reflects else _REAL):
            wave = Wave(m, (start,) if 2 * m % self.turns == 0 else _COMPLEX)
            turned = np.exp(2j * np.pi * m * np.arange(self.turns) / self.turns)
            orbit = np.outer([start, np.conj(start)] if self.reflects else [start], turned)
            rows = np.outer(np.conj(wave.axes), orbit).real
            irreps.append((wave, rows * np.sqrt(len(rows) / np.sum(rows**2))))
        return irreps

    def frequency(self, irrep: Wave) -> int:
        return irrep.frequency

    def default_samples(self, max_frequency: int, size: int) -> int:
        return 4 * (max_frequency + 1) * (1 + self.reflects)

    def spread(self, samples: int, embed: Callable[[Array], Array]) -> Array:
        turns = -(-samples // (1 + self.reflects))
        return PlanarGroup(turns, self.reflects).quadrature()[0][:samples]

    def highest_frequency(self, radius: int, kernel_size: int) -> int:
        if radius == kernel_size // 2:
            return min(2 * radius, 2)
        return max(2 * radius - (radius + 1) % 2, 0)

    def harmonics(self, frequency: int, directions: Array) -> list[tuple[Wave, Array]]:
        x, y = directions
        wave = Wave(frequency, _COMPLEX if frequency else _REAL)
        from_mirror = y - 1j * x  # angles start at the vertical, the axis of the reflection
        return [(wave, np.outer(np.conj(wave.axes), from_mirror**frequency).real)]

    def box_stencils(
        self, shape: tuple[int, ...], stencils_of: Callable[[Group[Any], tuple[int, ...]], Stencils]
    ) -> Stencils:
        """Half turns and the reflection only mirror the axes, so every tap is free."""
        if self.turns not in (1, 2):
            return super().box_stencils(shape, stencils_of)
        return [
            (Wave(odd_x ^ odd_y, (1j,) if odd_x else _REAL), np.kron(y, x)[None])
            for (odd_y, y), (odd_x, x) in product(*map(mirrored_pairs, shape))
        ]

    def couplings(self, target: Wave, source: Wave, stencil: Wave) -> list[Array]:
        # The invariants are the real and imaginary parts of conj(y)·x·ψ, with x and ψ each
        # conjugated or not, wherever the frequencies cancel. The reflection negates the
        # imaginary part.
        found: list[Array] = []
        for source_sign, stencil_sign in product((1, -1), repeat=2):
            left = source_sign * source.frequency + stencil_sign * stencil.frequency
            left -= target.frequency
            if left % self.turns if self.turns else left:
                continue
            x = np.array(source.axes) if source_sign > 0 else np.conj(source.axes)
            psi = np.array(stencil.axes) if stencil_sign > 0 else np.conj(stencil.axes)
            form = np.einsum("o,i,j->oij", np.conj(target.axes), x, psi).astype(complex)
            for part in [form.real] if self.reflects else [form.real, form.imag]:
                # Two such tensors are either orthogonal or equal up to sign.
                if part.any() and not any(np.vdot(part, other) for other in found):
                    found.append(part)
        return found

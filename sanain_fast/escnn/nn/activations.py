"""The nonlinearities that act on single numbers: on channels, or on samples of a field."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sanain_fast import ops
from sanain_fast._checks import one_of, whole_number
from sanain_fast.escnn.group import Group, GroupElement, directsum
from sanain_fast.escnn.group.representation import Id
from sanain_fast.escnn.gspaces import GSpace
from sanain_fast.escnn.nn.field_type import FieldType
from sanain_fast.escnn.nn.module import Layer
from sanain_fast.fusion.steps import Activation, Fields, Foreign, Kernel, Step
from sanain_fast.ops.field_norm_act import MAX_SAMPLES
from sanain_fast.reference._tensors import wide
from sanain_fast.steerable.group import Array

_FUNCTIONS = "p_relu", "p_elu", "p_sigmoid", "p_tanh"
_MOST_IN_REGISTERS = 31  # channels of a Fourier field, for `field_norm_act`


class Pointwise(Layer):
    """A function of each channel."""

    _waits = True
    _needs = "pointwise"
    inplace = False

    @property
    def _overwrites(self) -> bool:  # type: ignore[override]
        return self.inplace

    def _function(self) -> str | None:
        """Return the name by which the kernels know it, if they do."""
        return None

    def _steps(self) -> Sequence[Step]:
        name = self._function()
        return [Foreign(self._run) if name is None else Activation(None, name)]


class ReLU(Pointwise):
    """torch's `ReLU`, on fields whose channels the group only reorders."""

    def __init__(self, in_type: FieldType, inplace: bool = False) -> None:
        super().__init__(in_type)
        self.inplace = inplace

    def _function(self) -> str:
        return "relu"

    def _overwrite(self, x: Tensor) -> Tensor:
        return x.relu_()

    def _plain(self) -> nn.Module:
        return nn.ReLU(self.inplace)


class ELU(Pointwise):
    """torch's `ELU`, on fields whose channels the group only reorders."""

    def __init__(self, in_type: FieldType, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(in_type)
        self.alpha, self.inplace = alpha, inplace

    def _function(self) -> str | None:
        return "elu" if self.alpha == 1 else None

    def _run(self, x: Tensor) -> Tensor:
        return F.elu(x, self.alpha)

    def _overwrite(self, x: Tensor) -> Tensor:
        return F.elu_(x, self.alpha)

    def _plain(self) -> nn.Module:
        return nn.ELU(self.alpha, self.inplace)


class LeakyReLU(Pointwise):
    """torch's `LeakyReLU`, on fields whose channels the group only reorders."""

    def __init__(
        self, in_type: FieldType, negative_slope: float = 0.01, inplace: bool = False
    ) -> None:
        super().__init__(in_type)
        self.negative_slope, self.inplace = negative_slope, inplace

    def _function(self) -> str:
        return f"leaky_relu({float(self.negative_slope)})"

    def _overwrite(self, x: Tensor) -> Tensor:
        return F.leaky_relu_(x, self.negative_slope)

    def _plain(self) -> nn.Module:
        return nn.LeakyReLU(self.negative_slope, self.inplace)


class PointwiseNonLinearity(Pointwise):
    """`function` is "p_relu", "p_elu", "p_sigmoid" or "p_tanh"."""

    def __init__(self, in_type: FieldType, function: str = "p_relu") -> None:
        super().__init__(in_type)
        one_of("function", function, _FUNCTIONS)
        self._name = function.removeprefix("p_")

    def _function(self) -> str:
        return self._name

    def _plain(self) -> nn.Module:
        return {"relu": nn.ReLU, "elu": nn.ELU, "sigmoid": nn.Sigmoid, "tanh": nn.Tanh}[
            self._name
        ]()


def _values_at(
    group: Group, subgroup_id: Id, irreps: Sequence[Id], motions: Array, normalize: bool
) -> Array:
    """Return the map [motion, channel] from a field's coefficients to its values."""
    fields, shares = zip(*group._spike(subgroup_id, irreps), strict=True)
    spike = np.concatenate(shares)
    return (
        directsum(fields)._matrices(motions) @ spike / (np.linalg.norm(spike) if normalize else 1)
    )


class Sampled(Layer):
    """Evaluates each field on a grid by the matrix `A`, activates it, and goes back by `Ainv`.

    Both are saved with the weights, which were trained for that grid.
    """

    A: Tensor
    Ainv: Tensor

    def __init__(
        self,
        types: Sequence[FieldType],
        subgroup_id: Id,
        irreps: Sequence[Id],
        out_irreps: Sequence[Id] | None,
        grid: Sequence[GroupElement],
        function: str,
        normalize: bool,
    ) -> None:
        super().__init__(*types)
        one_of("function", function, _FUNCTIONS)
        self._name = function.removeprefix("p_")
        self.rho, self.rho_out = (each.representations[0] for each in types)
        group = self.space.fibergroup
        motions = group._motions_of(grid)
        # The input's other irreps are fitted too, so that they do not leak into the result's.
        fitted = [*dict.fromkeys([*(out_irreps or ()), *irreps])] if out_irreps else irreps
        given, wanted = (
            _values_at(group, subgroup_id, ids, motions, normalize) for ids in (irreps, fitted)
        )
        back = np.linalg.pinv(wanted, 1e-6)[: self.rho_out.size]
        self.register_buffer("A", torch.tensor(given, dtype=torch.get_default_dtype()))
        self.register_buffer("Ainv", torch.tensor(back, dtype=torch.get_default_dtype()))
        self._find_own_grid(given, back)

    def _find_own_grid(self, *matrices: Array) -> None:
        """`field_norm_act` has SO(2) at equal angles, with a pool and on a GPU too."""
        field, samples = self.space._field(self.rho), len(matrices[0])
        self._planar = None
        fits = field.size <= min(samples, _MOST_IN_REGISTERS) and samples <= MAX_SAMPLES
        if fits and field.name.startswith("SO2.regular"):
            pairs = zip(matrices, field.sampling(samples), strict=True)
            if all(a.shape == b.shape and np.allclose(a, b, atol=1e-6) for a, b in pairs):
                self._planar = Fields.of(field.name, len(self.in_type))
        self._waits = self._planar is not None

    def _load_from_state_dict(self, *arguments: Any) -> None:
        super()._load_from_state_dict(*arguments)
        self._find_own_grid(*(each.cpu().double().numpy() for each in (self.A, self.Ainv)))

    def _activate(
        self, x: Tensor, scale: Tensor | None, shift: Tensor | None, residual: Tensor | None
    ) -> Tensor:
        maps = self.A.to(wide(x.dtype)), self.Ainv.to(wide(x.dtype))
        return ops.fourier_act(x, *maps, self._name, scale=scale, shift=shift, residual=residual)

    def _steps(self) -> Sequence[Step]:
        kernel = Kernel(self._activate)
        if self._planar is None:
            return [kernel]
        return [Activation(self._planar, self._name, self.A.shape[0], kernel)]


class FourierPointwise(Sampled):
    """A function of `channels` signals on the group, each held as its coefficients for `irreps`.

    The further arguments go to the group's `grid`. `inplace` has no effect.
    """

    def __init__(
        self,
        gspace: GSpace,
        channels: int,
        irreps: Sequence[Id],
        *grid_args: Any,
        function: str = "p_relu",
        inplace: bool = True,
        out_irreps: Sequence[Id] | None = None,
        normalize: bool = True,
        **grid_kwargs: Any,
    ) -> None:
        group, count = gspace.fibergroup, whole_number("channels", channels, 1)
        types = [
            FieldType(gspace, [group.spectral_regular_representation(*ids)] * count)
            for ids in (irreps, out_irreps or irreps)
        ]
        rest = irreps, out_irreps, group.grid(*grid_args, **grid_kwargs), function, normalize
        super().__init__(types, group.subgroup_trivial_id, *rest)


class FourierELU(FourierPointwise):
    """`FourierPointwise` with the ELU."""

    def __init__(
        self, gspace: GSpace, channels: int, irreps: Sequence[Id], *grid_args: Any, **options: Any
    ) -> None:
        super().__init__(gspace, channels, irreps, *grid_args, function="p_elu", **options)


class QuotientFourierPointwise(Sampled):
    """The same for signals on the cosets of a subgroup, such as the sphere."""

    def __init__(
        self,
        gspace: GSpace,
        subgroup_id: Id,
        channels: int,
        irreps: Sequence[Id],
        *grid_args: Any,
        grid: Sequence[GroupElement] | None = None,
        function: str = "p_relu",
        inplace: bool = True,
        out_irreps: Sequence[Id] | None = None,
        normalize: bool = True,
        **grid_kwargs: Any,
    ) -> None:
        group, count = gspace.fibergroup, whole_number("channels", channels, 1)
        types = [
            FieldType(gspace, [group.spectral_quotient_representation(subgroup_id, *ids)] * count)
            for ids in (irreps, out_irreps or irreps)
        ]
        grid = group.grid(*grid_args, **grid_kwargs) if grid is None else grid
        super().__init__(types, subgroup_id, irreps, out_irreps, grid, function, normalize)


class QuotientFourierELU(QuotientFourierPointwise):
    """`QuotientFourierPointwise` with the ELU."""

    def __init__(
        self,
        gspace: GSpace,
        subgroup_id: Id,
        channels: int,
        irreps: Sequence[Id],
        *grid_args: Any,
        **options: Any,
    ) -> None:
        given: Any = gspace, subgroup_id, channels, irreps, *grid_args
        super().__init__(*given, function="p_elu", **options)

"""One call of the C++ convolution: which form it follows, and how it is made."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from sanain_fast._cache import cached
from sanain_fast._torch_private import version_of
from sanain_fast.ops.core import extension
from sanain_fast.ops.native import forms
from sanain_fast.ops.steerable_conv import SteerableConv
from sanain_fast.reference._scale_shift import Numbered
from sanain_fast.reference._tensors import wide
from sanain_fast.steerable.basis import Basis
from sanain_fast.steerable.harmonic import HarmonicForm, harmonic_form

# How x is read: a norm's weight, bias, mean, variance and eps, then a `numbered` activation.
Prologue = tuple[Tensor | None, Tensor | None, Tensor | None, Tensor | None, float, Numbered]
AS_IT_IS: Prologue = (None, None, None, None, 0.0, (0, 0.0))

_LANES = {"avx512": 16, "avx2": 8, "portable": 4}
_WORTH_KEEPING = 2**15  # weights
# A `_Kept` for each weight, by its storage and then its offset there. The weight itself cannot be
# the key, since `torch.utils.swap_tensors` refuses a tensor that has a weak reference.
_KEPT = WeakIdKeyDictionary()


class Tables(NamedTuple):
    form: HarmonicForm
    native: Any
    nbytes: int


@cached
def tables(basis: Basis, derive: Callable[[HarmonicForm], HarmonicForm] | None = None) -> Tables:
    form = forms.trimmed(harmonic_form(basis))
    form = forms.normalised(form if derive is None else derive(form))
    native = extension.native.HarmonicForm(
        in_3d(form.stencils.shape[1:], 1),
        form.analyse.shape[1],
        len(form.synthesise),
        form.analyse.ravel().tolist(),
        form.stencils.ravel().tolist(),
        form.rows,
        form.blocks,
        forms.ordered_entries(form),
        form.synthesise.ravel().tolist(),
    )
    return Tables(form, native, 2 * form.nbytes)


def in_3d(values: Sequence[int], first: int) -> list[int]:
    return [first] * (3 - len(values)) + list(values)


class _Estimate(NamedTuple):
    derive: Callable[[HarmonicForm], HarmonicForm] | None
    cost: float
    nbytes: int = 200


@cached
def _cheapest(basis: Basis, fields_in: int, fields_out: int, output: bool, lanes: int) -> _Estimate:
    """Choose between four and three multiplies a complex product."""
    options = [None, forms.three_multiplies] if fields_out > 4 else [None]
    costs = (
        _Estimate(
            derive, forms.cost(tables(basis, derive).form, fields_in, fields_out, output, lanes)
        )
        for derive in options
    )
    return min(costs, key=lambda estimate: estimate.cost)


def _grad_lanes(weight_grad: bool) -> int:
    return _LANES[extension.native.instruction_set()] if weight_grad else 0


def whole_layer(spec: SteerableConv, transposed: bool, output: bool, weight_grad: bool) -> Tables:
    basis = spec.basis.adjoint if transposed else spec.basis
    fields = spec.weight.shape[1], spec.fields_out // spec.groups
    fields = fields[::-1] if transposed else fields
    return tables(basis, _cheapest(basis, *fields, output, _grad_lanes(weight_grad)).derive)


@cached
def _saving_of_two_steps(
    basis: Basis, fields_in: int, fields_out: int, spread: int, lanes: int
) -> _Estimate:
    if spread == 1:
        direct = _cheapest(basis.adjoint, fields_out, fields_in, True, lanes).cost
    else:
        direct = spread * _cheapest(basis.adjoint, fields_out, fields_in, True, 0).cost
        direct += _cheapest(basis, fields_in, fields_out, False, lanes).cost if lanes else 0
    form = tables(basis).form
    steps = forms.cost(forms.mixing_adjoint(form), fields_out, fields_in, True, lanes)
    steps += spread * fields_in * forms.cost(forms.filtering_adjoint(form), 1, 1, True)
    steps += fields_in * forms.cost(forms.filtering(form), 1, 1, True) if lanes else 0
    return _Estimate(None, direct - steps)


def mixes_first(spec: SteerableConv, weight_grad: bool) -> bool:
    """Whether the transpose should multiply first, and then filter on the input's side.

    That pays where the input is much the narrower, as in a first layer, and where a stride would
    have a single call multiply mostly zeros.
    """
    fields = spec.weight.shape[1], spec.fields_out // spec.groups
    sizes = *fields, math.prod(spec.stride), _grad_lanes(weight_grad)
    return _saving_of_two_steps(spec.basis, *sizes).cost > 0


class Geometry(NamedTuple):
    stride: Sequence[int] = ()
    padding: Sequence[int] = ()
    spread: Sequence[int] = ()
    dilation: int = 1

    @classmethod
    def of(cls, spec: SteerableConv, transposed: bool) -> "Geometry":
        if not transposed:
            return cls(spec.stride, spec.padding, (), spec.basis.dilation)
        padding = [n - 1 - pad for n, pad in zip(spec.basis.spans, spec.padding, strict=True)]
        return cls((), padding, spec.stride, spec.basis.dilation)


class _Kept(NamedTuple):
    version: int | None = None  # of the weight, when it was last seen
    tables: Tables | None = None
    matrices: Any = None


def _kept_for(weight: Tensor) -> _Kept:
    by_offset = _KEPT.get(weight.untyped_storage(), {})
    return by_offset.get(weight.storage_offset()) or _Kept()


def _is_unchanged(weight: Tensor) -> bool:
    """Tell whether keeping a weight's matrices is likely to pay. In training it never does."""
    unchanged = _kept_for(weight).version == version_of(weight)
    if not unchanged:
        keep(weight, None, None)
    return unchanged


def kept(weight: Tensor, tables: Tables) -> Any:
    """Return a weight's matrices, or None. The kernel checks them against its values."""
    found = _kept_for(weight)
    return found.matrices if found.tables is tables else None


def keep(weight: Tensor, tables: Tables | None, matrices: Any) -> None:
    by_offset = _KEPT.setdefault(weight.untyped_storage(), {})
    by_offset[weight.storage_offset()] = _Kept(version_of(weight), tables, matrices)


def pays_to_round(fields_out: int) -> bool:
    """Whether to multiply in bfloat16. Rounding the rows costs about as much as 8 columns."""
    return fields_out >= 16


def run(
    tables: Tables,
    geometry: Geometry,
    weight: Tensor,
    groups: int,
    input: Tensor,
    *,
    transposed: bool = False,
    prologue: Prologue = AS_IT_IS,
    bias: Tensor | None = None,
    output: Tensor | None = None,
    partner: Tensor | None = None,
    weight_grad: Tensor | None = None,
) -> None:
    """Run a layer or its transpose. `weight_grad` gets the gradient of Σ output · partner."""
    may_keep = not transposed and partner is None and weight.numel() >= _WORTH_KEEPING
    keeps = may_keep and _is_unchanged(weight)
    half_products = pays_to_round(weight.shape[1] if transposed else len(weight) // groups)
    matrices = extension.call(
        extension.native.conv,
        tables.native,
        transposed,
        groups,
        in_3d(geometry.stride, 1),
        in_3d(geometry.padding, 0),
        in_3d(geometry.spread, 1),
        geometry.dilation,
        *map(extension.as_stored, (input, output, partner)),
        *(weight.to(wide(input.dtype)), bias, weight_grad, *prologue),
        *(half_products, keeps, kept(weight, tables) if keeps else None),
        torch.get_num_threads(),
    )
    if keeps:
        keep(weight, tables, matrices)

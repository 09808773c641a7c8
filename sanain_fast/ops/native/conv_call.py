"""One call of the C++ convolution: which form it follows, and how it is made."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]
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

Array = TypeVar("Array")  # a tensor, or what stands for one in a recorded program


class Options(NamedTuple):
    """Those of the norm and the activation through which x is read, and of y's statistics."""

    eps: float = 0.0
    activation: Numbered = (0, 0.0)
    shift_all: bool = True  # whether a field of y has its mean in every channel, or in the first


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


class Run(NamedTuple):
    """One run of the kernel, on arrays that it names. With a partner it writes "weight_grad"."""

    tables: Tables
    geometry: Geometry
    groups: int
    transposed: bool
    input: str
    output: str | None
    partner: str | None = None
    weight: str = "weight"


def _whole(spec: SteerableConv, input: str, output: str | None, partner: str | None = None) -> Run:
    transposed = input == "grad"
    found = whole_layer(spec, transposed, output is not None, partner is not None)
    geometry = Geometry.of(spec, transposed)
    return Run(found, geometry, spec.groups, transposed, input, output, partner)


def forward_run(spec: SteerableConv) -> Run:
    return _whole(spec, "x", "y")


def backward_runs(spec: SteerableConv, x_grad: bool, weight_grad: bool) -> list[Run]:
    """Return the runs that take "grad", which is y's, to the gradients that are wanted."""
    if x_grad and mixes_first(spec, weight_grad):
        return _in_two_steps(spec, weight_grad)
    # One transposed run gives both gradients. With a stride it works mostly on inserted zeros,
    # so the weights' gradient is then cheaper from a run of its own.
    if x_grad and weight_grad and max(spec.stride) == 1:
        return [_whole(spec, "grad", "x_grad", "x")]
    runs = [_whole(spec, "x", None, "grad")] if weight_grad else []
    return [*runs, _whole(spec, "grad", "x_grad")] if x_grad else runs


def _in_two_steps(spec: SteerableConv, weight_grad: bool) -> list[Run]:
    """Multiply back to the gradient of the input's rows, and then filter that."""

    def filtering(derive: Callable[[HarmonicForm], HarmonicForm], input: str, output: str) -> Run:
        found, geometry = tables(spec.basis, derive), Geometry.of(spec, output == "x_grad")
        return Run(found, geometry, spec.fields_in, False, input, output, weight="ones")

    mixing = tables(spec.basis, forms.mixing_adjoint), Geometry(), spec.groups, True
    return [
        *([filtering(forms.filtering, "x", "rows")] if weight_grad else []),
        Run(*mixing, "grad", "rows_grad", "rows" if weight_grad else None),
        filtering(forms.filtering_adjoint, "rows_grad", "x_grad"),
    ]


def output_shape(spec: SteerableConv, name: str) -> tuple[int, ...]:
    if name == "x_grad":
        return tuple(spec.x.shape)
    batch, channels, *size = spec.output_shape
    rows = spec.fields_in * len(tables(spec.basis).form.rows)
    return batch, channels if name == "y" else rows, *size


# The further arrays of a run, by its output: a bias for each channel, a map to add, two sums for a
# norm, and the input of that norm if they are its gradients.
_FURTHER = {
    "y": ("offset", "residual", "y_mean", "y_variance", None),
    "x_grad": (None, "x_grad_so_far", "gain_grad", "shift_grad", "normed"),
}


def arguments(
    run: Run, arrays: Mapping[str, Array | None], options: Options, weights: Sequence[int]
) -> tuple[object, ...]:
    """Return the kernel's arguments, up to those about kept matrices. `weights` is a shape.

    x is read through the norm of "gain", "shift", "mean" and "variance", as far as they are given.
    """

    def named(*names: str | None) -> list[Array | None]:
        return [None if name is None else arrays.get(name) for name in names]

    further = named(*_FURTHER.get(run.output or "", [None] * 5))
    if "x" in (run.input, run.partner) or further[-1] is not None:
        norm = *named("gain", "shift", "mean", "variance"), *options
    else:
        norm = *[None] * 4, *Options()
    stride, padding, spread, dilation = run.geometry
    fields_out = weights[1] if run.transposed else weights[0] // run.groups
    return (
        *(run.tables.native, run.transposed, run.groups),
        *(in_3d(stride, 1), in_3d(padding, 0), in_3d(spread, 1), dilation),
        *named(run.input, run.output, run.partner, run.weight, run.partner and "weight_grad"),
        *(*further, *norm, pays_to_round(fields_out)),
    )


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
    """Whether the kernel may multiply in bfloat16. It does so where the form gains too.

    Narrower layers gain less, and would add half again to a U-Net's error.
    """
    return fields_out >= 8


def run(planned: Run, arrays: Mapping[str, Tensor | None], options: Options) -> None:
    """Make a run now, on tensors that are as the kernel needs them."""
    weight, input, found = arrays[planned.weight], arrays[planned.input], planned.tables
    assert weight is not None and input is not None
    keeps = planned.output == "y" and weight.numel() >= _WORTH_KEEPING and _is_unchanged(weight)
    ready = {**arrays, planned.weight: weight.to(wide(input.dtype)).contiguous()}
    matrices = extension.native.conv(
        *(
            to_dlpack(each) if isinstance(each, Tensor) else each
            for each in arguments(planned, ready, options, weight.shape)
        ),
        *(keeps, kept(weight, found) if keeps else None, torch.get_num_threads()),
    )
    if keeps:
        keep(weight, found, matrices)

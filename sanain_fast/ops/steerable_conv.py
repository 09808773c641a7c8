"""The op `steerable_conv`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor

from sanain_fast._checks import per_axis, whole_number
from sanain_fast.ops.core import checks
from sanain_fast.ops.core.registry import Op
from sanain_fast.ops.core.spec import Spec
from sanain_fast.reference import steerable_conv as reference
from sanain_fast.steerable.basis import WHOLE_KERNEL, Basis, Ring, filter_basis
from sanain_fast.steerable.harmonic import harmonic_form

LARGEST_UNROLLED = 9  # the kernel size up to which code for each tap is known to pay
OPTIONS = "str source, str target, int kernel_size, int[] stride, int[] padding, int dilation"


def steerable_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    source: str,
    target: str,
    kernel_size: int | Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: int,
    rings: Sequence[float] = (),
    groups: int = 1,
) -> Tensor:
    """Convolve with a weighted sum of steerable basis filters.

    Args:
        x: [batch, input fields · field size, *spatial].
        weight: [output fields, input fields / groups, basis filters].
        bias: [output fields], added to each field's invariant part.
        source: the input's `FieldType.field`, such as "C8.regular".
        target: the output's.
        kernel_size: one for all axes, or one entry an axis where the group allows it.
        stride: one entry an axis.
        padding: zeros on both sides, one entry an axis.
        dilation: the same along every axis.
        rings: for a basis that is not the default one, the three numbers of each `Ring` in turn.
        groups: into how many equal runs the fields are cut. Each is convolved by itself.
    """
    size, shape = size_and_shape(kernel_size)
    options = source, target, size, stride, padding, dilation
    return _call(x, weight, bias, *options, rings, groups, shape)


def size_and_shape(kernel_size: int | Sequence[int]) -> tuple[int, Sequence[int]]:
    """Return the schemas' `kernel_size` and `shape`. A shape overrides the size."""
    return (0, kernel_size) if isinstance(kernel_size, Sequence) else (kernel_size, ())


def parse_options(
    source: str,
    target: str,
    kernel_size: int,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: int,
    rings: Sequence[float] = (),
    shape: Sequence[int] = (),
) -> tuple[Basis, Sequence[int], Sequence[int]]:
    triples = zip(rings[::3], rings[1::3], map(int, rings[2::3]), strict=True)
    given = tuple(map(Ring._make, triples))
    return filter_basis(source, target, shape or kernel_size, dilation, given), stride, padding


def flat_options(basis: Basis, stride: Sequence[int], padding: Sequence[int]) -> tuple[Any, ...]:
    return basis.source.name, basis.target.name, basis.kernel_size, stride, padding, basis.dilation


@dataclass(frozen=True, eq=False)
class SteerableConv(Spec):
    op = "steerable_conv"
    parameters = (
        f"Tensor x, Tensor weight, Tensor? bias, {OPTIONS}, float[] _rings=[], int groups=1, "
        "int[] _shape=[]"
    )
    autocast = True

    weight: Tensor
    bias: Tensor | None
    basis: Basis
    stride: Sequence[int]
    padding: Sequence[int]
    groups: int = 1

    @classmethod
    def parse(cls, *args: Any) -> Self:
        x, weight, bias, *options = args
        groups, shape = options[7:8], options[8:]  # torch leaves out trailing defaults
        return cls(x, weight, bias, *parse_options(*options[:7], *shape), *groups)

    def flat(self) -> tuple[Any, ...]:
        options = flat_options(self.basis, self.stride, self.padding)
        rings = [float(number) for ring in self.basis.rings for number in ring]
        return self.x, self.weight, self.bias, *options, rings, self.groups, self.basis.shape

    @property
    def fields_in(self) -> int:
        return self.weight.shape[1] * self.groups

    @property
    def fields_out(self) -> int:
        return self.weight.shape[0]

    @property
    def output_shape(self) -> tuple[int, ...]:
        axes = zip(self.x.shape[2:], self.padding, self.basis.spans, self.stride, strict=True)
        sizes = ((size + 2 * pad - span) // step + 1 for size, pad, span, step in axes)
        return self.x.shape[0], self.fields_out * self.basis.target.size, *sizes

    def dense_multiplies(self) -> int:
        """Count those of a convolution with the expanded filter."""
        window = self.weight.shape[1] * self.basis.source.size * math.prod(self.basis.shape)
        return math.prod(self.output_shape) * window

    def harmonic_multiplies(self) -> int:
        """Count those of the steps in `steerable/harmonic.py`."""
        form, (batch, _, *size) = harmonic_form(self.basis), self.output_shape
        filtered = {(term.component, term.stencil) for row in form.rows for term in row}
        analysis = self.fields_in * form.analyse.size
        stencils = self.fields_in * len(filtered) * math.prod(self.basis.shape)
        products = self.fields_out * self.weight.shape[1] * form.multiplies
        synthesis = self.fields_out * form.synthesise.size
        inputs, outputs = math.prod(self.x.shape[2:]), math.prod(size)
        return batch * (inputs * analysis + outputs * (stencils + products + synthesis))

    def check(self) -> None:
        check_operands(self, self.bias, transposed=False)
        sizes, padding, spans = self.x.shape[2:], self.padding, self.basis.spans
        if any(n + 2 * pad < span for n, pad, span in zip(sizes, padding, spans, strict=True)):
            raise ValueError(
                f"x of size {list(sizes)} with padding {list(padding)} is smaller than the "
                f"filter, which spans {' × '.join(map(str, spans))}"
            )

    def reference(self) -> Tensor:
        return reference.steerable_conv(**vars(self))


def check_operands(conv: SteerableConv, bias: Tensor | None, transposed: bool) -> None:
    """Check all but the sizes in space, for a convolution or, with its x, for its transpose."""
    x, weight, basis = conv.x, conv.weight, conv.basis
    checks.feature_map("x", x, basis.ndim)
    if weight.ndim != 3 or weight.numel() == 0:
        axes = "input fields, output fields" if transposed else "output fields, input fields"
        raise ValueError(f"weight must have shape [{axes}, {len(basis)}], got {list(weight.shape)}")
    if conv.fields_out % whole_number("groups", conv.groups, 1):
        raise ValueError(f"groups must divide {conv.fields_out} fields, got {conv.groups}")
    ends = (conv.fields_in, basis.source), (conv.fields_out, basis.target)
    (fields_in, source), (fields_out, target) = ends[::-1] if transposed else ends
    if x.shape[1] != (channels := fields_in * source.size):
        raise ValueError(
            f"x must have {channels} channels ({fields_in} × {source.name}), "
            f"got {x.shape[1]} in shape {list(x.shape)}"
        )
    checks.companion("weight", weight, x, (*weight.shape[:2], len(basis)))
    checks.companion("bias", bias, x, (fields_out,))
    if bias is not None and not target.invariant.any():
        raise ValueError(f"a bias is not equivariant on {target.name} fields")
    per_axis("stride", conv.stride, basis.ndim, 1)
    per_axis("padding", conv.padding, basis.ndim, 0)


def irregular(spec: SteerableConv) -> str | None:
    """The obstacle of a route that needs one group, and a modest kernel with equal sides."""
    if spec.groups > 1:
        return "it takes no groups"
    if spec.basis.kernel_size > (4 if spec.basis.rings == WHOLE_KERNEL else LARGEST_UNROLLED):
        return "its code grows with the stencils and taps, and this kernel has too many"
    return "it takes no kernel that differs by axis" if len(set(spec.basis.shape)) > 1 else None


OP = Op(SteerableConv)
_call = OP.call

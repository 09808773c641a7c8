"""The layers that treat each field as one vector: gates, lengths, maxima and reorderings."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sanain_fast import ops
from sanain_fast._checks import one_of
from sanain_fast.escnn._lacking import lacks
from sanain_fast.escnn.group import Representation, directsum, disentangle
from sanain_fast.escnn.nn._tables import Table
from sanain_fast.escnn.nn.field_type import FieldType
from sanain_fast.escnn.nn.geometric_tensor import GeometricTensor, new, read
from sanain_fast.escnn.nn.module import EquivariantModule, Layer, checked_type, require
from sanain_fast.fusion.steps import Kernel, Step
from sanain_fast.ops.block_act import Block, plan

GATES_ID, GATED_ID = "gate", "gated"

_GATE_FUNCTIONS: dict[object, str] = {
    getattr(home, name): name
    for name in ("relu", "elu", "sigmoid", "tanh", "silu", "softplus")
    for home in (torch, F)
    if hasattr(home, name)
}


def vector_size(field: Representation, induced: bool) -> int:
    """An induced field holds one vector for each coset. Any other is one vector."""
    sizes = (name for name in field.supported_nonlinearities if name.startswith("induced_norm"))
    return int(next(sizes).rpartition("_")[2]) if induced else field.size


def _by_size(fields: Sequence[Representation], induced: bool = False) -> list[int]:
    """Return the gate or bias of each field. escnn hands them out from the smallest field on."""
    sizes = [(field.size, vector_size(field, induced)) for field in fields]
    order = sorted(range(len(fields)), key=sizes.__getitem__)
    return sorted(range(len(fields)), key=order.__getitem__)


def _scalars(fields: FieldType) -> FieldType:
    space = checked_type("in_type", fields).gspace
    return FieldType(space, [space.trivial_repr] * len(fields))


class Blockwise(Layer):
    """One call of `block_act`."""

    def _take(self, blocks: Sequence[Block]) -> None:
        self._blocks = tuple(blocks)
        self._plan = plan(blocks)

    def _offset(self) -> Tensor | None:
        """Return one number a block."""
        return None

    def _act(
        self, x: Tensor, scale: Tensor | None, shift: Tensor | None, residual: Tensor | None
    ) -> Tensor:
        before: Any = {"scale": scale, "shift": shift, "residual": residual}
        return ops.block_act(x, self._plan, offset=self._offset(), **before)

    def _steps(self) -> Sequence[Step] | None:
        return [Kernel(self._act)]


class GatedNonLinearity1(Blockwise):
    """Multiply each "gated" field by the sigmoid of a scalar "gate", less a bias.

    `gates` labels the fields. By default the first half are the gates.
    """

    _induced = False

    def __init__(
        self, in_type: FieldType, gates: Sequence[str] | None = None, drop_gates: bool = True
    ) -> None:
        half = len(checked_type("in_type", in_type)) // 2
        labels = [GATES_ID] * half + [GATED_ID] * half if gates is None else list(gates)
        counts = labels.count(GATES_ID), labels.count(GATED_ID)
        if not len(labels) == len(in_type) == 2 * counts[0] == 2 * counts[1]:
            raise ValueError(
                f"half of the {len(in_type)} fields must be labelled {GATES_ID!r} and the others "
                f"{GATED_ID!r}, got {counts[0]} and {counts[1]}"
            )
        types = in_type.group_by_labels(labels)
        super().__init__(in_type, types[GATED_ID] if drop_gates else in_type)
        require(self, types[GATES_ID], "induced_gate" if self._induced else "pointwise")
        require(self, types[GATED_ID], "induced_gated" if self._induced else "gated")
        each = types[GATES_ID].size // half  # channels of a gate, and vectors of a gated field
        vectors = {field.size // vector_size(field, self._induced) for field in types[GATED_ID]}
        if {field.size for field in types[GATES_ID]} | vectors != {each}:
            raise ValueError(f"a gate needs one channel for each vector of a field, got {in_type}")
        self.drop_gates = drop_gates
        self.bias = nn.Parameter(torch.randn(1, half, *[1] * self._induced))

        placed = list(zip(in_type._placed(), labels, strict=True))
        starts = [first for (_, first), label in placed if label == GATES_ID]
        numbers = iter(_by_size(types[GATED_ID].representations, self._induced))
        blocks, biases = [], []
        for (field, first), label in placed:
            if label == GATED_ID:
                gate, size = next(numbers), field.size // each
                for n in range(each):
                    blocks.append(
                        Block("gate", first + n * size, size, "sigmoid", starts[gate] + n)
                    )
                biases += [gate] * each
            elif not drop_gates:
                blocks.append(Block("each", first, each, "sigmoid"))
                biases.append(starts.index(first))
        self._take(blocks)
        self._biases = Table(biases)

    def _offset(self) -> Tensor:
        return self._biases.pick(self.bias.flatten())


class InducedGatedNonLinearity1(GatedNonLinearity1):
    """The same for induced fields, whose gates are quotient fields of the same subgroup."""

    _induced = True


class GatedNonLinearityUniform(Blockwise):
    """The same for equal fields, each of which starts with a gate for each of its other irreps."""

    def __init__(self, in_type: FieldType, gate: Callable[..., Tensor] = torch.sigmoid) -> None:
        field = checked_type("in_type", in_type).representations[0]
        count, group = len(field.irreps) // 2, field.group
        gates = [group.trivial_representation.id] * count
        if not in_type.uniform or len(field.irreps) % 2 or field.irreps[:count] != gates:
            raise ValueError(
                f"the fields must be equal, with trivial irreps as their first half, got {in_type}"
            )
        if gate not in _GATE_FUNCTIONS:
            raise lacks(
                f"gates other than torch's {', '.join(sorted({*_GATE_FUNCTIONS.values()}))}"
            )
        sizes = field._irrep_sizes()[count:]
        kept = directsum([group.irrep(*id) for id in field.irreps[count:]])
        super().__init__(in_type, FieldType(in_type.gspace, [kept] * len(in_type)))
        self.bias = nn.Parameter(torch.randn(1, len(in_type), count))
        irreps = list(enumerate(zip(accumulate(sizes, initial=count), sizes, strict=False)))
        self._take(
            [
                Block("gate", first + start, size, _GATE_FUNCTIONS[gate], first + number)
                for _, first in in_type._placed()
                for number, (start, size) in irreps
            ]
        )

    def _offset(self) -> Tensor:
        return self.bias.flatten()


class GatedNonLinearity2(EquivariantModule):
    """The same with the gates as a tensor of their own. `in_type` holds both types."""

    def __init__(self, in_type: tuple[FieldType, FieldType]) -> None:
        super().__init__()
        gates, fields = (checked_type("each in_type", each) for each in in_type)
        if len(gates) != len(fields) or not all(gate.is_trivial() for gate in gates):
            raise ValueError(f"the gates must be {len(fields)} trivial fields, got {gates}")
        self.in_type, self.out_type = in_type, fields
        self.bias = nn.Parameter(torch.randn(1, len(gates), 1))
        numbers = _by_size(fields.representations)
        self._biases = Table(numbers)
        self._plan = plan(
            Block("gate", first, field.size, "sigmoid", gate)
            for (field, first), gate in zip(fields._placed(), numbers, strict=True)
        )

    def forward(self, gates: GeometricTensor, input: GeometricTensor) -> GeometricTensor:
        x, offset = read(input, self.out_type), self._biases.pick(self.bias.flatten())
        given = read(gates, self.in_type[0], "gates")
        return new(ops.block_act(x, self._plan, offset=offset, gates=given), self.out_type)

    def evaluate_output_shape(self, *shapes: Any) -> tuple[int, ...]:
        return tuple(shapes[-1])


class NormNonLinearity(Blockwise):
    """Give each field v the length function(|v| - b), where b is the exponential of `log_bias`."""

    _induced = False

    def __init__(self, in_type: FieldType, function: str = "n_relu", bias: bool = True) -> None:
        super().__init__(in_type)
        require(self, in_type, "induced_norm" if self._induced else "norm")
        one_of("function", function, ("n_relu", "n_sigmoid", "n_softplus", "squash"))
        if bias and function == "squash":
            raise ValueError("the function 'squash' needs bias=False")
        shape = (len(in_type),) if self._induced else (1, len(in_type), 1, 1)  # as in escnn
        self.log_bias = nn.Parameter(torch.zeros(shape)) if bias else None
        blocks, biases = [], []
        numbers = _by_size(in_type.representations, self._induced)
        for (field, first), number in zip(in_type._placed(), numbers, strict=True):
            size = vector_size(field, self._induced)
            for start in range(first, first + field.size, size):
                blocks.append(Block("norm", start, size, function.removeprefix("n_")))
                biases.append(number)
        self._take(blocks)
        self._biases = Table(biases)

    def _offset(self) -> Tensor | None:
        return None if self.log_bias is None else self._biases.pick(self.log_bias.flatten()).exp()


class InducedNormNonLinearity(NormNonLinearity):
    """The same for each vector of an induced field."""

    _induced = True


class NormPool(Blockwise):
    """Each field's length."""

    def __init__(self, in_type: FieldType) -> None:
        super().__init__(in_type, _scalars(in_type))
        self._take([Block("length", first, field.size) for field, first in in_type._placed()])


class InducedNormPool(Layer):
    """The length of each induced field's longest vector."""

    def __init__(self, in_type: FieldType) -> None:
        super().__init__(in_type, _scalars(in_type))
        require(self, in_type, "induced_norm")
        lengths: list[Block] = []
        maxima = []
        for field, first in in_type._placed():
            size = vector_size(field, True)
            maxima.append(Block("max", len(lengths), field.size // size))
            lengths += [Block("length", first + n, size) for n in range(0, field.size, size)]
        self._plans = plan(lengths), plan(maxima)

    def _run(self, x: Tensor) -> Tensor:
        return ops.block_act(ops.block_act(x, self._plans[0]), self._plans[1])


class MaxPoolChannels(nn.Module):
    """The largest of each run of `kernel_size` channels, on a plain tensor."""

    def __init__(self, kernel_size: int) -> None:
        super().__init__()
        self.kernel_size = kernel_size

    def forward(self, input: Tensor) -> Tensor:
        return input.reshape(input.shape[0], -1, self.kernel_size, *input.shape[2:]).amax(2)


class GroupPooling(Blockwise):
    """Each field's largest channel."""

    _needs = "pointwise"

    def __init__(self, in_type: FieldType) -> None:
        super().__init__(in_type, _scalars(in_type))
        self._take([Block("max", first, field.size) for field, first in in_type._placed()])

    def _plain(self) -> nn.Module:
        if len(sizes := {field.size for field in self.in_type}) > 1:
            raise lacks("export() for a GroupPooling of fields of different sizes")
        return MaxPoolChannels(*sizes)


class ReshuffleModule(Blockwise):
    """Reorder the fields. `permutation` lists them in their new order."""

    def __init__(self, in_type: FieldType, permutation: Sequence[int]) -> None:
        if sorted(permutation) != list(range(len(checked_type("in_type", in_type)))):
            raise ValueError(f"permutation must list each of the {len(in_type)} fields once")
        super().__init__(in_type, in_type.index_select(permutation))
        placed = in_type._placed()
        self._take([Block("each", placed[n][1], placed[n][0].size) for n in permutation])


class DisentangleModule(Blockwise):
    """Cut each field as `group.disentangle` does."""

    def __init__(self, in_type: FieldType) -> None:
        cuts = {field: disentangle(field) for field in set(checked_type("in_type", in_type))}
        fields = [piece for field in in_type for piece in cuts[field][1]]
        super().__init__(in_type, FieldType(in_type.gspace, fields))
        self._take(
            [
                Block("each", first + channel, 1)
                for field, first in in_type._placed()
                for channel in cuts[field][0].argmax(1).tolist()
            ]
        )

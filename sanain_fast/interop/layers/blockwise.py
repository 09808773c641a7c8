"""The layers that treat each field as one vector: gates, lengths, maxima and reorderings."""

from collections.abc import Hashable, Sequence
from itertools import accumulate

import numpy as np
from torch import Tensor

from sanain_fast import ops
from sanain_fast.fusion import held
from sanain_fast.fusion.deferred import Deferring
from sanain_fast.fusion.held import Typed
from sanain_fast.interop import peers
from sanain_fast.interop.layers.activations import OwnKernel, function_name
from sanain_fast.interop.layers.layer import Layer, array, is_on_grid
from sanain_fast.interop.types import Field, FieldType, Function
from sanain_fast.interop.unsupported import Unsupported
from sanain_fast.ops.block_act import Block, plan
from sanain_fast.reference._tensors import constant
from sanain_fast.reference._tracing import is_tracing
from sanain_fast.steerable.group import Array


def placed(fields: FieldType) -> list[tuple[Field, int]]:
    """Return each field with its first channel."""
    return list(zip(fields, accumulate((field.size for field in fields), initial=0), strict=False))


def ranks(keys: Sequence[int] | Sequence[tuple[int, int]]) -> list[int]:
    """The peers hand out their gates and biases to the fields in the order of their sizes."""
    order = sorted(range(len(keys)), key=keys.__getitem__)
    return sorted(range(len(keys)), key=order.__getitem__)


def _indices(numbers: tuple[int, ...]) -> Array:
    return np.array(numbers)


def picked(values: Tensor, numbers: tuple[int, ...]) -> Tensor:
    return values.flatten().index_select(0, constant(values, _indices, numbers))


class Blockwise(OwnKernel):
    """One call of `block_act`."""

    _gives_float32 = True  # as the peer's layer does, whatever it is given

    def _blocks(self) -> list[Block]:
        raise NotImplementedError

    def _offsets(self) -> Tensor | None:
        """Return one number a block."""
        return None

    def _gates(self, x: Tensor) -> Tensor | None:
        return None

    def _prepare(self) -> None:
        self._listed = self._blocks()
        self._plan = plan(self._listed)

    def _kernel(
        self, x: Tensor, scale: Tensor | None, shift: Tensor | None, residual: Tensor | None
    ) -> Tensor:
        before = {"scale": scale, "shift": shift, "residual": residual}
        y = ops.block_act(x, self._plan, offset=self._offsets(), gates=self._gates(x), **before)
        return y.float() if self._gives_float32 else y


class Gates(Blockwise):
    """`GatedNonLinearity1`."""

    bias: Tensor
    drop_gates: bool
    gates_indices: Tensor
    _contiguous: dict[Hashable, bool]

    def _vector_size(self, field: Field) -> int:
        return field.size

    def _blocks(self) -> list[Block]:
        channels = self.gates_indices.tolist()
        channels = list(range(*channels)) if self._contiguous["gate"] else channels
        gates = {channel: index for index, channel in enumerate(channels)}
        gated = [(field, first) for field, first in placed(self.in_type) if first not in gates]
        order = ranks([(field.size, self._vector_size(field)) for field, _ in gated])
        rank_of = {first: rank for (_, first), rank in zip(gated, order, strict=True)}
        each = len(gates) // len(gated)  # vectors in a field, and channels in its gate
        blocks, biases = [], []
        for field, first in placed(self.in_type):
            if first in rank_of:
                size, mine = field.size // each, channels[rank_of[first] * each :]
                blocks += [
                    Block("gate", first + n * size, size, "sigmoid", mine[n]) for n in range(each)
                ]
                biases += [rank_of[first]] * each
            elif not self.drop_gates:
                blocks.append(Block("each", first, each, "sigmoid"))
                biases.append(gates[first] // each)
        self._biases = tuple(biases)
        return blocks

    def _offsets(self) -> Tensor:
        return picked(self.bias, self._biases)


class InducedGates(Gates):
    def _vector_size(self, field: Field) -> int:
        return peers.vector_size(field, "induced_gated")


class UniformGates(Blockwise):
    """`GatedNonLinearityUniform`. Each field starts with one gate for each of its other irreps."""

    _gives_float32 = False
    bias: Tensor
    gate_function: Function
    rho_out: Field

    def _blocks(self) -> list[Block]:
        function, sizes = function_name(self.gate_function), peers.irrep_sizes(self.rho_out)
        irreps = list(enumerate(zip(accumulate(sizes, initial=len(sizes)), sizes, strict=False)))
        return [
            Block("gate", first + start, size, function, first + gate)
            for _, first in placed(self.in_type)
            for gate, (start, size) in irreps
        ]

    def _offsets(self) -> Tensor:
        return self.bias.flatten()


class SeparateGates(Layer):
    """`GatedNonLinearity2`, which is given its gates as a tensor of their own."""

    in_type: Sequence[FieldType]  # type: ignore[assignment]
    bias: Tensor

    def _prepare(self) -> None:
        self._biases = tuple(ranks([field.size for field in self.out_type]))
        fields = zip(placed(self.out_type), self._biases, strict=True)
        self._plan = plan(Block("gate", at, f.size, "sigmoid", gate) for (f, at), gate in fields)

    def forward(self, gates: Typed, input: Typed) -> Typed:  # type: ignore[override]
        on_grid = all(map(is_on_grid, (gates, input), self.in_type))
        fits = on_grid and gates.tensor.dtype == input.tensor.dtype and self._gains(input.tensor)
        if is_tracing() or not fits:
            return super(Deferring, self).forward(gates, input)
        offset = picked(self.bias, self._biases)
        y = ops.block_act(held.read(input), self._plan, offset=offset, gates=gates.tensor)
        return self._wrapped(y.float())


class Lengths(Blockwise):
    """`NormNonLinearity`."""

    _gives_float32 = False
    _least_work = 5_000
    log_bias: Tensor | None
    _function: Function

    def _vector_size(self, field: Field) -> int:
        return field.size

    def _blocks(self) -> list[Block]:
        # The peers' only function without a name is t / (1 + t).
        squashes = self._function.__qualname__.endswith("NonLinearity.__init__.<locals>.<lambda>")
        function = "squash" if squashes else function_name(self._function)
        order = ranks([(field.size, self._vector_size(field)) for field in self.in_type])
        blocks, biases = [], []
        for (field, first), rank in zip(placed(self.in_type), order, strict=True):
            size = self._vector_size(field)
            blocks += [Block("norm", first + n, size, function) for n in range(0, field.size, size)]
            biases += [rank] * (field.size // size)
        self._biases = tuple(biases)
        return blocks

    def _offsets(self) -> Tensor | None:
        return None if self.log_bias is None else picked(self.log_bias, self._biases).exp()


class InducedLengths(Lengths):
    def _vector_size(self, field: Field) -> int:
        return peers.vector_size(field, "induced_norm")


class LengthPool(Blockwise):
    """`NormPool`."""

    _least_work = 5_000

    def _blocks(self) -> list[Block]:
        return [Block("length", first, field.size) for field, first in placed(self.in_type)]


class InducedLengthPool(Blockwise):
    """`InducedNormPool`: the length of each field's longest vector."""

    def _blocks(self) -> list[Block]:
        lengths: list[Block] = []
        maxima = []
        for field, first in placed(self.in_type):
            size = peers.vector_size(field, "induced_norm")
            maxima.append(Block("max", len(lengths), field.size // size))
            lengths += [Block("length", first + n, size) for n in range(0, field.size, size)]
        self._maxima = plan(maxima)
        return lengths

    def _kernel(
        self, x: Tensor, scale: Tensor | None, shift: Tensor | None, residual: Tensor | None
    ) -> Tensor:
        return ops.block_act(super()._kernel(x, scale, shift, residual), self._maxima)


class GroupPool(Blockwise):
    """As in the peers, a tie's gradient goes to one channel."""

    def _blocks(self) -> list[Block]:
        return [Block("max", first, field.size) for field, first in placed(self.in_type)]


class Reshuffle(Blockwise):
    _gives_float32 = False
    indices: Tensor

    def _blocks(self) -> list[Block]:
        return [Block("each", channel, 1) for channel in self.indices.tolist()]


class Disentangle(Blockwise):
    _gives_float32 = False

    def _blocks(self) -> list[Block]:
        blocks = []
        for field, first in placed(self.in_type):
            change = array(getattr(self, f"change_of_basis_{field.name}"))
            if not np.array_equal(change, np.eye(field.size)[change.argmax(1)]):
                raise Unsupported("it mixes channels, and does not just reorder them")
            blocks += [Block("each", first + channel, 1) for channel in change.argmax(1).tolist()]
        return blocks

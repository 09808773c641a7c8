"""`MultipleModule`, which gives each kind of field to a layer of its own."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sanain_fast.fusion import held
from sanain_fast.fusion.graph import children, is_unwatched
from sanain_fast.fusion.held import Typed
from sanain_fast.fusion.steps import Step
from sanain_fast.interop.layers.activations import Pointwise
from sanain_fast.interop.layers.blockwise import (
    Blockwise,
    Gates,
    GroupPool,
    LengthPool,
    Lengths,
    Reshuffle,
    UniformGates,
    placed,
)
from sanain_fast.interop.layers.layer import is_on_grid
from sanain_fast.interop.parts import Parts
from sanain_fast.interop.types import FieldType
from sanain_fast.interop.unsupported import Unsupported
from sanain_fast.ops.block_act import Block, plan
from sanain_fast.reference._tracing import is_tracing

_MERGING = Gates, UniformGates, Lengths, LengthPool, GroupPool, Pointwise


class _Branching(nn.Module):
    """What we use of a `BranchingModule`, whose tables go by the branches' labels."""

    reshuffle_layer: Reshuffle | None
    out_type: Mapping[str, FieldType]
    _contiguous: Mapping[str, bool]


class _Merging(nn.Module):
    _labels: Sequence[Sequence[str]]  # those that each child takes


class Branches(Blockwise):
    """If each branch is one nonlinearity, they are one call. Otherwise they run one by one."""

    _least_work = 20_000
    branching: _Branching
    merging: _Merging

    def _prepare(self) -> None:
        branching, shuffle = self.branching, self.branching.reshuffle_layer
        channels = list(range(self.in_type.size)) if shuffle is None else shuffle.indices.tolist()
        self._channels = {}
        for label, contiguous in branching._contiguous.items():
            indices = getattr(branching, f"indices_{label}").tolist()
            self._channels[label] = [
                channels[i] for i in (range(*indices) if contiguous else indices)
            ]
        owners = {c: label for label, mine in self._channels.items() for c in mine}
        self._parts = Parts((owners[channel], 1) for channel in sorted(owners))
        self._in_order = all(mine == sorted(mine) for mine in self._channels.values())
        self._merged = tuple(self._layers())  # the layers that `_plan` stands for
        if all(isinstance(layer, _MERGING) and not layer._obstacle for layer in self._layers()):
            self._plan = plan(self._blocks())
        elif self._in_order:
            self._merged = ()
        else:
            raise Unsupported("it sorts the fields within its branches")

    def _layers(self) -> list[nn.Module]:
        return children(self.merging)

    def _blocks(self) -> list[Block]:
        blocks, self._counts = [], []
        for layer, (label,) in zip(self._layers(), self.merging._labels, strict=True):
            if isinstance(layer, Pointwise):
                own = [
                    Block("each", at, f.size, layer._activation) for f, at in placed(layer.in_type)
                ]
            else:
                assert isinstance(layer, Blockwise)
                own = layer._listed
            at = self._channels[label]
            blocks += [
                block._replace(source=at[block.source], gate=at[block.gate]) for block in own
            ]
            self._counts.append(len(own))
        return blocks

    def _offsets(self) -> Tensor | None:
        found = [
            layer._offsets() if isinstance(layer, Blockwise) else None for layer in self._layers()
        ]
        if (some := next((part for part in found if part is not None), None)) is None:
            return None
        parts = zip(found, self._counts, strict=True)
        return torch.cat([some.new_zeros(n) if part is None else part for part, n in parts])

    def _is_one_call(self) -> bool:
        layers = tuple(self._layers())
        return layers == self._merged and all(map(is_unwatched, layers))

    def _is_plain(self) -> bool:
        return is_unwatched(self.branching) and is_unwatched(self.merging)

    def _takes(self, x: Tensor) -> bool:
        return super()._takes(x) and self._is_plain() and self._is_one_call()

    def _route(self) -> tuple[str, str]:
        return ("kernel", "") if self._merged else ("torch", "its branches run one by one")

    def _described(self) -> Sequence[Step] | None:
        return super()._described() if self._merged else None

    def _by_peer(self, input: Typed) -> Typed:
        """Run the branches without the peer's slices, which are slow to differentiate."""
        usable = self._obstacle is None and self._in_order and self._is_plain()
        if not usable or is_tracing() or not is_on_grid(input, self.in_type):
            return super()._by_peer(input)
        if not self._gains(held.like(input)):
            return super()._by_peer(input)
        parts, types = self._parts.split(held.read(input)), self.branching.out_type
        # A branch may overwrite its input, which autograd forbids for the parts of a split.
        given = {label: self._typed_copy(part, types[label]) for label, part in parts.items()}
        branches = zip(self._layers(), self.merging._labels, strict=True)
        results = [held.read(layer(*map(given.get, labels))) for layer, labels in branches]
        return self._wrapped(torch.cat(results, 1).float())

    def _typed_copy(self, x: Tensor, fields: FieldType) -> Any:
        copy = x.clone(memory_format=torch.contiguous_format)
        return held.wrapped(self._tensor_class, copy, fields)

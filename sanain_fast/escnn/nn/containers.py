"""The modules that hold other layers."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from sanain_fast import ops
from sanain_fast._checks import one_of
from sanain_fast.escnn.nn.activations import Pointwise
from sanain_fast.escnn.nn.blockwise import Blockwise
from sanain_fast.escnn.nn.field_type import FieldType
from sanain_fast.escnn.nn.geometric_tensor import GeometricTensor, new, read, tensor_directsum
from sanain_fast.escnn.nn.module import EquivariantModule, Shape, checked_type
from sanain_fast.fusion import held
from sanain_fast.fusion.graph import is_unwatched
from sanain_fast.fusion.scopes import InTurn
from sanain_fast.fusion.steps import Step
from sanain_fast.ops.block_act import Block, plan

Branch = tuple[EquivariantModule, str | list[str]]


def _checked(module: object) -> EquivariantModule:
    if not isinstance(module, EquivariantModule):
        kind = f"{type(module).__module__}.{type(module).__name__}"
        raise TypeError(f"a layer must be a sanain_fast.escnn.nn.EquivariantModule, got {kind}")
    return module


class SequentialModule(InTurn, EquivariantModule):
    """Layers in turn, given one by one or as an `OrderedDict`. Neighbours share one pass."""

    def __init__(self, *args: EquivariantModule | OrderedDict[str, EquivariantModule]) -> None:
        super().__init__()
        named = args[0] if len(args) == 1 and isinstance(args[0], dict) else dict(enumerate(args))
        for name, module in named.items():
            self.add_module(str(name), _checked(module))

    def add_module(self, name: str, module: nn.Module | None) -> None:
        layer = _checked(module)
        is_next = len(self) > 0 and name not in self._modules  # torch's tools also replace layers
        if is_next and layer.in_type != self.out_type:
            raise ValueError(
                f"{type(layer).__name__} takes {layer.in_type}, but the layer before it gives "
                f"{self.out_type}"
            )
        super().add_module(name, layer)
        self.in_type, self.out_type = self[0].in_type, self[-1].out_type

    def append(self, module: EquivariantModule) -> Self:
        self.add_module(str(len(self)), module)
        return self

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def __getitem__(self, idx: int | slice) -> Any:
        if isinstance(idx, slice):
            layers: Any = OrderedDict(list(self._modules.items())[idx])
            return type(self)(layers)
        return list(self._modules.values())[idx]

    def evaluate_output_shape(self, input_shape: Sequence[int]) -> Shape:
        for layer in self:
            input_shape = layer.evaluate_output_shape(input_shape)
        return tuple(input_shape)

    def export(self) -> nn.Module:
        layers = zip(self.eval()._modules, self, strict=True)
        return nn.Sequential(OrderedDict((name, layer.export()) for name, layer in layers)).eval()


class BranchingModule(EquivariantModule):
    """Cut the input into a dict, with one tensor for each of the fields' `labels`.

    With `reshuffle=2`, the fields of each label are sorted by size.
    """

    def __init__(self, in_type: FieldType, labels: Sequence[str], reshuffle: int = 0) -> None:
        super().__init__()
        one_of("reshuffle", reshuffle, (0, 1, 2))
        self.in_type = checked_type("in_type", in_type)
        self.out_type = in_type.group_by_labels(labels)
        self._channels: dict[str, list[int]] = {}
        self._plans: dict[str, str] = {}
        for label in self.out_type:
            own = [each for each, of in zip(in_type._placed(), labels, strict=True) if of == label]
            if reshuffle == 2:
                own.sort(key=lambda each: each[0].size)
                self.out_type[label] = self.out_type[label].sorted()
            self._channels[label] = [at + n for field, at in own for n in range(field.size)]
            self._plans[label] = plan(Block("each", at, field.size) for field, at in own)

    def forward(self, input: GeometricTensor) -> dict[str, GeometricTensor]:
        x, plans = read(input, self.in_type), self._plans.items()
        return {label: new(ops.block_act(x, own), self.out_type[label]) for label, own in plans}


class MergeModule(EquivariantModule):
    """Give each module the tensors of its labels, and join the results in that order."""

    def __init__(self, modules: Sequence[Branch]) -> None:
        super().__init__()
        self._labels = [[own] if isinstance(own, str) else list(own) for _, own in modules]
        for number, (module, _) in enumerate(modules):
            self.add_module(f"submodule_{number}", _checked(module))
        first, *others = (module.out_type for module, _ in modules)
        self.out_type = sum(others, first)

    def _branches(self) -> list[tuple[Any, list[str]]]:
        return list(zip(self._modules.values(), self._labels, strict=True))

    def forward(self, input: Mapping[str, GeometricTensor]) -> GeometricTensor:
        branches = self._branches()
        return tensor_directsum([layer(*[input[n] for n in own]) for layer, own in branches])


class MultipleModule(Blockwise):
    """A `BranchingModule` and a `MergeModule`. If each branch is a nonlinearity, it is one call."""

    def __init__(
        self,
        in_type: FieldType,
        labels: Sequence[str],
        modules: Sequence[Branch],
        reshuffle: int = 0,
    ) -> None:
        branching, merging = BranchingModule(in_type, labels, reshuffle), MergeModule(modules)
        super().__init__(in_type, merging.out_type)
        self.branching, self.merging = branching, merging
        if {label for own in merging._labels for label in own} != set(labels):
            raise ValueError(f"the modules must take the labels {sorted(set(labels))} and no other")
        for layer, own in merging._branches():
            given = [branching.out_type[label] for label in own]
            if given != (list(layer.in_type) if len(own) > 1 else [layer.in_type]):
                raise ValueError(f"{type(layer).__name__} takes {layer.in_type}, got {given}")
        self._merged = self._identities()
        self._counts: list[int] = []  # of each branch's blocks. Empty unless they are one call.
        parts = [_blocks_of(layer) for layer, _ in merging._branches()]
        if all(parts):
            self._counts = [len(part) for part in parts]
            channels = (branching._channels[label] for (label,) in merging._labels)
            self._take(
                [
                    block._replace(source=at[block.source], gate=at[block.gate])
                    for part, at in zip(parts, channels, strict=True)
                    for block in part
                ]
            )

    def _identities(self) -> list[object]:
        """Return what the one call stands for, so that a replaced or edited branch is noticed."""
        layers = [layer for layer, _ in self.merging._branches()]
        return [
            (each, each._function()) if isinstance(each, Pointwise) else each for each in layers
        ]

    def _steps(self) -> Sequence[Step] | None:
        inner = self.branching, self.merging, *self.merging.children()
        one_call = self._counts and all(map(is_unwatched, inner))
        return super()._steps() if one_call and self._identities() == self._merged else None

    def _offset(self) -> Tensor | None:
        layers = (layer for layer, _ in self.merging._branches())
        found = [layer._offset() if isinstance(layer, Blockwise) else None for layer in layers]
        given = [part for part in found if part is not None]
        if not given:
            return None
        parts = zip(found, self._counts, strict=True)
        return torch.cat([given[0].new_zeros(n) if part is None else part for part, n in parts])

    def _run(self, x: Tensor) -> Tensor:
        return held.read(self.merging(self.branching(GeometricTensor(x, self.in_type))))

    def _output_size(self, size: Sequence[int]) -> Sequence[int]:
        layer, labels = self.merging._branches()[0]
        shapes = [(1, self.branching.out_type[label].size, *size) for label in labels]
        return layer.evaluate_output_shape(*shapes)[2:]


def _blocks_of(layer: nn.Module) -> Sequence[Block]:
    """Return what a branch does as blocks, or nothing if it must be called."""
    if type(layer).forward is not Blockwise.forward or isinstance(layer, MultipleModule):
        return []
    if isinstance(layer, Pointwise) and (function := layer._function()):
        return [Block("each", at, field.size, function) for field, at in layer.in_type._placed()]
    return layer._blocks if isinstance(layer, Blockwise) else []

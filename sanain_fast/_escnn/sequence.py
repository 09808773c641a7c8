"""Sequential containers, where the order of the layers is known and neighbours can be fused."""

from collections.abc import Iterator
from typing import Any

from torch import nn

from sanain_fast._escnn.fieldwise import Stage, has_hooks


def _is_called_plainly(module: nn.Module) -> bool:
    replaced = "forward" in vars(module) or module._compiled_call_impl is not None
    return not replaced and not has_hooks(module)


def _fusable(module: nn.Module) -> bool:
    covered = isinstance(module, Stage) and module._obstacle is None and module._joins
    return covered and _is_called_plainly(module)


class Sequence(nn.Module):
    """`SequentialModule` or `torch.nn.Sequential`. It plans at each call, so edits take effect."""

    def _layers(self) -> Iterator[Any]:
        for module in self._modules.values():
            if isinstance(module, Sequence) and _is_called_plainly(module):
                yield from module._layers()
            else:
                yield module

    def _passes(self) -> list[list[Any]]:
        passes: list[list[Any]] = []
        is_open = False
        for layer in self._layers():
            fusable = _fusable(layer)
            if is_open and fusable and passes[-1][-1]._stage < layer._stage:
                passes[-1].append(layer)
            else:
                passes.append([layer])
                is_open = fusable and layer._leads
        return passes

    def forward(self, input: Any) -> Any:
        for first, *later in self._passes():
            fused = []
            if later and first._accepts(input):
                # Only a pool, which comes last, changes the size.
                while (
                    later and later[0].in_type == first.out_type and later[0]._takes(input.tensor)
                ):
                    fused.append(later.pop(0))
            input = first.out_type(first._run(input.tensor, fused)) if fused else first(input)
            for layer in later:
                input = layer(input)
        return input

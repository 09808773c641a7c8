"""A trained model in forms that run without this package, at any batch size."""

import io
import json
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.overrides import TorchFunctionMode

from sanain_fast.ops.core.registry import OPS


class _Inline(TorchFunctionMode):
    """Replace each of our ops by its reference while the tracer watches.

    Decomposing afterwards would lose the constant tables that the references create.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "namespace", None) == "sanain_fast":
            return OPS[func.overloadpacket.__name__].spec.parse(*args).reference()
        return func(*args, **(kwargs or {}))


class _Plain(nn.Module):
    def __init__(self, model: nn.Module, multiple: int | None) -> None:
        super().__init__()
        self.model, self.multiple = model, multiple

    def forward(self, x: Tensor) -> Tensor:
        # ONNX keeps no condition on sizes, so other sides would give a wrong result in silence.
        # These reshapes fail on them. The two signs keep an optimiser from dropping the pair.
        if self.multiple:
            for axis in range(2, x.ndim):
                x = x.unflatten(axis, (-1, self.multiple)).neg().flatten(axis, axis + 1).neg()
        with _Inline():
            return self.model(x)


def trace(model: nn.Module, shape: Sequence[int], multiple: int | None = None) -> ExportedProgram:
    """Return the model's reference form, in torch's own operators alone.

    With `multiple`, each side may be any multiple of it, from twice it.
    """
    free: dict[int, Any] = {0: Dim.DYNAMIC}
    if multiple:
        axes = range(2, len(shape) + 1)
        free |= {axis: multiple * Dim(f"side{axis}", min=2) for axis in axes}
        shape = [shape[0], *(multiple * (axis + 2) for axis in axes)]
    example = torch.zeros(2, *shape)  # a batch of 1 would be taken for a constant
    return torch.export.export(_Plain(model, multiple).eval(), (example,), dynamic_shapes=(free,))


def as_torch(program: ExportedProgram, about: Mapping[str, Any]) -> bytes:
    extra = {name: json.dumps(value) for name, value in about.items()}
    torch.export.save(program, file := io.BytesIO(), extra_files=extra)
    return file.getvalue()


def as_onnx(program: ExportedProgram, about: Mapping[str, Any], output_name: str) -> bytes:
    converted = torch.onnx.export(
        program,
        input_names=["x"],
        output_names=[output_name],
        dynamic_shapes=({0: "batch"},),
        verbose=False,
    )
    assert converted is not None
    converted.model.metadata_props.update(
        {name: json.dumps(value) for name, value in about.items()}
    )
    return converted.model_proto.SerializeToString()

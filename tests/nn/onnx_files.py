"""Exports a model to ONNX, and opens the file with ONNX Runtime."""

import onnxruntime
import pytest
import torch

QUIET = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning", "ignore::FutureWarning"
)


def exported(model, example, folder, dynamo, free_axes=()):
    """Return the function that the file computes."""
    options = {}
    if free_axes and dynamo:
        options["dynamic_shapes"] = [dict.fromkeys(free_axes, torch.export.Dim.DYNAMIC)]
    elif free_axes:
        options["dynamic_axes"] = {"x": {axis: f"axis{axis}" for axis in free_axes}}
    path = folder / "model.onnx"
    torch.onnx.export(model, (example,), path, input_names=["x"], dynamo=dynamo, **options)
    session = onnxruntime.InferenceSession(path)
    return lambda x: torch.from_numpy(session.run(None, {"x": x.numpy()})[0])

"""A plain network on ONNX Runtime or OpenVINO, compiled for each shape that it is given."""

import io
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

Session = Callable[[Any], Any]


def _onnx_runtime(model: bytes) -> Session:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda x: session.run(None, {"x": x})[0]


def _openvino(model: bytes) -> Session:
    """It takes bfloat16 by itself where the processor has instructions for it."""
    import openvino

    core, threads = openvino.Core(), torch.get_num_threads()
    options = {"INFERENCE_NUM_THREADS": threads, "ENABLE_HYPER_THREADING": True}
    compiled = core.compile_model(core.read_model(model), "CPU", options)
    return lambda x: compiled(x, share_outputs=True)[0]


RUNTIMES = {"ONNX Runtime": _onnx_runtime, "OpenVINO": _openvino}


class OnRuntime(nn.Module):
    """`again` repeats the last call, with nothing of torch's around it."""

    def __init__(self, network: nn.Module, runtime: str) -> None:
        super().__init__()

        @cache
        def session(shape: torch.Size) -> Session:
            file, example = io.BytesIO(), (torch.zeros(shape),)
            torch.onnx.export(network, example, file, input_names=["x"], dynamo=False)
            return RUNTIMES[runtime](file.getvalue())

        self.session = session

    def forward(self, x: Tensor) -> Tensor:
        self.again = partial(self.session(x.shape), x.contiguous().numpy())
        return torch.tensor(self.again())

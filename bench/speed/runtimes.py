"""A plain network on ONNX Runtime or OpenVINO, compiled for each shape that it is given."""

import io
from collections.abc import Callable
from functools import cache, lru_cache, partial
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor, nn

Session = Callable[[np.ndarray], np.ndarray]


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


LOADERS = {"ONNX Runtime": ("onnxruntime", _onnx_runtime), "OpenVINO": ("openvino", _openvino)}


class OnRuntime(nn.Module):
    """`again` repeats the last call, with nothing of torch's around it."""

    def __init__(self, session: Callable[[torch.Size], Session]) -> None:
        super().__init__()
        self.session = session

    def forward(self, x: Tensor) -> Tensor:
        self.again = partial(self.session(x.shape), x.contiguous().numpy())
        return torch.tensor(self.again())


def on_runtimes(network: nn.Module) -> dict[str, OnRuntime]:
    """Return the network on each runtime that is installed. They share one export a shape."""

    @lru_cache(maxsize=1)
    def exported(shape: torch.Size) -> bytes:
        file, example = io.BytesIO(), (torch.zeros(shape),)
        torch.onnx.export(network, example, file, input_names=["x"], dynamo=False)
        return file.getvalue()

    def on(load: Callable[[bytes], Session]) -> OnRuntime:
        return OnRuntime(cache(lambda shape: load(exported(shape))))

    return {name: on(load) for name, (package, load) in LOADERS.items() if find_spec(package)}

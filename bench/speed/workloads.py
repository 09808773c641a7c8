"""The benchmark's networks, their peers, and what is timed on them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

import sanain_fast as sf

# One input's shape, then the batch on a CPU and on a GPU.
WORKLOADS = {
    "affnist": ((1, 40, 40), 32, 64),
    "sim2mnist": ((1, 96, 96), 16, 64),
    "cifar10": ((3, 32, 32), 16, 128),
    "imagenet": ((3, 224, 224), 1, 16),
    "shrec17": ((1, 64, 64, 64), 1, 32),
}
# The networks that the command takes by default. The U-Nets answer at every pixel.
DEFAULTS = {
    "compact64": ((3, 64, 64), 16, 64),
    "compact3d32": ((1, 32, 32, 32), 4, 32),
    "unet": ((3, 128, 128), 4, 16),
    "unet3d": ((1, 32, 48, 32), 1, 4),
}
DENSE, DENSE_CLASSES = ("unet", "unet3d"), 3
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def input_shape(workload: str, device: str = DEVICE) -> tuple[int, ...]:
    shape, cpu_batch, gpu_batch = (WORKLOADS | DEFAULTS)[workload]
    return cpu_batch if device == "cpu" else gpu_batch, *shape


def create(workload: str) -> nn.Module:
    if workload in WORKLOADS:
        return sf.models.create(workload)
    classes = DENSE_CLASSES if workload in DENSE else 10
    return sf.models.create(workload, classes, input_shape(workload)[1])


class ChannelsLast(nn.Module):
    """Runs a plain network in the layout that oneDNN and cuDNN prefer."""

    def __init__(self, network: Any, ndim: int) -> None:
        super().__init__()
        self.layout = torch.channels_last if ndim == 2 else torch.channels_last_3d
        self.network = network.to(memory_format=self.layout)

    def forward(self, x: Tensor) -> Tensor:
        return self.network(x.clone(memory_format=self.layout))


def build(row: str, backbone: nn.Module, weights: bool = True, dense: bool = False) -> nn.Module:
    """Return a row's model. All but Augerino's compute what SANAIN does around `backbone`."""
    ndim = next(each._ndim for each in backbone.modules() if hasattr(each, "_ndim"))
    wrap = partial(sf.SANAIN, output="dense") if dense else sf.SANAIN
    if row.startswith("ours"):
        return wrap(backbone)
    if row.startswith("Augerino"):
        network = ChannelsLast(sf.models.plain(backbone), ndim)
        return sf.models.Augerino(network, int(row.split()[1]), "averaged", ndim)

    from tests.escnn_twin import exported, twin  # the other rows work without escnn

    if row == "escnn export":
        return wrap(ChannelsLast(exported(backbone), ndim))
    if not row.startswith("escnn"):
        from bench.speed.runtimes import OnRuntime

        return wrap(OnRuntime(exported(backbone), row))
    network = twin(backbone, weights)
    if row == "escnn compile":
        torch.compiler.reset()
        torch._dynamo.config.recompile_limit = 256  # its layers share their code
        network.compile(dynamic=False)
    return wrap(network)


def precision(row: str) -> torch.autocast:
    return torch.autocast(DEVICE, torch.bfloat16, row.endswith("bfloat16"))


def wait() -> None:
    if DEVICE == "cuda":
        torch.cuda.synchronize()


def training_step(model: nn.Module, x: Tensor, row: str = "") -> Callable[[], None]:
    optimizer = torch.optim.Adam(model.train().parameters(), 1e-4, fused=True)
    if getattr(model, "output", None) == "dense":
        target = torch.randint(DENSE_CLASSES, x[:, 0].shape, device=x.device)
    else:
        target = torch.randint(10, x.shape[:1], device=x.device)

    def step() -> None:
        with precision(row):
            loss = model(x, target).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        wait()

    return step


def inference(model: nn.Module, x: Tensor, row: str = "") -> Callable[[], None]:
    model.eval()

    @torch.no_grad()
    def predict() -> None:
        with precision(row):
            model(x)
        wait()

    return predict

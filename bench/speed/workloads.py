"""The benchmark's networks, and what is timed on them."""

import copy
from collections.abc import Sequence
from importlib.util import find_spec

import torch
from torch import Tensor, nn

import sanain_fast as sf
from bench.speed.turns import Step

# The paper's networks: one input's shape, then the batch on a CPU and on a GPU.
WORKLOADS = {
    "affnist": ((1, 40, 40), 32, 64),
    "sim2mnist": ((1, 96, 96), 16, 64),
    "cifar10": ((3, 32, 32), 16, 128),
    "imagenet": ((3, 224, 224), 1, 16),
    "shrec17": ((1, 64, 64, 64), 1, 32),
}
# The command's backbones. The U-Nets answer at every pixel.
DEFAULTS = {
    "compact64": ((3, 64, 64), 16, 64),
    "compact3d32": ((1, 32, 32, 32), 4, 32),
    "unet": ((3, 128, 128), 4, 16),
    "unet3d": ((1, 32, 48, 32), 1, 4),
}
DENSE, DENSE_CLASSES, CLASSES = ("unet", "unet3d"), 3, 10
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
HAS_ESCNN = find_spec("escnn") is not None


def input_shape(workload: str, device: str = DEVICE) -> tuple[int, ...]:
    shape, cpu_batch, gpu_batch = (WORKLOADS | DEFAULTS)[workload]
    return cpu_batch if device == "cpu" else gpu_batch, *shape


def spelled(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape))


def create(workload: str, channels: int | None = None) -> nn.Module:
    """Return SANAIN, with its default of two copies, around the workload's backbone."""
    torch.manual_seed(0)
    if workload in WORKLOADS:
        return sf.SANAIN(sf.models.create(workload))
    channels = channels or input_shape(workload)[1]
    if workload in DENSE:
        return sf.SANAIN(sf.models.create(workload, DENSE_CLASSES, channels), output="dense")
    return sf.SANAIN(sf.models.create(workload, CLASSES, channels))


def batch(shape: Sequence[int], dense: bool = False) -> tuple[Tensor, Tensor]:
    """Return random inputs and their targets."""
    x = torch.randn(*shape, device=DEVICE)
    if dense:
        return x, torch.randint(DENSE_CLASSES, x[:, 0].shape, device=DEVICE)
    return x, torch.randint(CLASSES, x.shape[:1], device=DEVICE)


def backbone_of(model: nn.Module) -> nn.Module:
    """Return the part that `models.create` made."""
    return next(each for each in model.modules() if hasattr(each, "_created"))


def around(network: nn.Module, model: nn.Module) -> nn.Module:
    """Return a copy of `model` that has `network` in place of its backbone."""
    return copy.deepcopy(model, {id(backbone_of(model)): network}).to(DEVICE)


class ChannelsLast(nn.Module):
    """Runs a plain network in the layout that oneDNN and cuDNN prefer."""

    def __init__(self, network: nn.Module, ndim: int) -> None:
        super().__init__()
        self.layout = torch.channels_last if ndim == 2 else torch.channels_last_3d
        self.network = network.to(memory_format=self.layout)

    def forward(self, x: Tensor) -> Tensor:
        return self.network(x.clone(memory_format=self.layout))


def precision(row: str) -> torch.autocast:
    return torch.autocast(DEVICE, torch.bfloat16, row.endswith("bfloat16"))


def wait() -> None:
    if DEVICE == "cuda":
        torch.cuda.synchronize()


def training_step(model: nn.Module, x: Tensor, target: Tensor, row: str = "") -> Step:
    optimizer = torch.optim.Adam(model.train().parameters(), 1e-4, fused=True)

    def step() -> None:
        with precision(row):
            loss, *_ = model(x, target)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        wait()

    return step


def inference(model: nn.Module, x: Tensor, row: str = "") -> Step:
    model.eval()

    @torch.no_grad()
    def predict() -> Tensor:
        with precision(row):
            outputs = model(x)
        wait()
        return outputs

    return predict

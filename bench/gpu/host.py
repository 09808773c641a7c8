"""What the host does for a GPU, counted and timed on the pretend GPUs.

    python -m tests.rehearsal --kernels dry bench/gpu/host.py [models] [feeding] [trials]

A time is the least CPU time of some calls, in ms. It covers Python, the dispatcher and autograd.
It leaves out the driver, whose work grows with the launches, and the waits for the device.
"""

import argparse
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from tqdm import tqdm

import sanain_fast as sf
from sanain_fast.ops.core.tuning import tuner
from sanain_fast.runs import run_folder
from sanain_fast.training.loop import Trainer
from sanain_fast.training.world import World
from tests.cli.runs import succeeds, without_report, write_npz
from tests.interop.published import MODELS
from tests.rehearsal.pretend import gpu
from tests.tasks.shapes import blocks

WARM_UP, TURNS = 6, 7
GPU = torch.device("cuda", 0)

Work = Callable[[], object]


def least(*works: Work) -> list[gpu.Activity]:
    """Let the works take turns, and return each one's quickest call."""
    for work in works * WARM_UP:
        work()
    seen: list[list[gpu.Activity]] = [[] for _ in works]
    for _ in range(TURNS):
        for work, activities in zip(works, seen, strict=True):
            with gpu.watching() as activity:
                work()
            activities.append(activity)
    return [min(activities, key=lambda each: each.host_seconds) for activities in seen]


def training(model: nn.Module, x: Tensor) -> Work:
    parameters = list(model.train().parameters())

    def step() -> None:
        for parameter in parameters:
            parameter.grad = None
        model(x).sum().backward()

    return step


def inference(model: nn.Module, x: Tensor) -> Work:
    model.eval()
    return torch.no_grad()(lambda: model(x[:1]))


def cell(seen: gpu.Activity, peer: gpu.Activity) -> str:
    ratio = seen.host_seconds / peer.host_seconds
    return f"{1e3 * seen.host_seconds:.2f} ({ratio:.2f}×), {len(seen.launches)}, {seen.waits}"


def models(names: list[str], thinner: int) -> None:
    print("| model | call | its library: ms, launches, waits | accelerate | and graphed |")
    for name in names:
        peer, x = MODELS[name].build(thinner), torch.randn(MODELS[name].small, device=GPU)
        three = peer, sf.accelerate(peer), sf.graphed(sf.accelerate(peer))
        for call in (training, inference):
            found = least(*(call(model.cuda(), x) for model in three))
            cells = (cell(each, found[0]) for each in found)
            print(f"| {name} | {call.__name__} |", " | ".join(cells), "|", flush=True)


def write_masks(folder: Path, sizes: list[tuple[int, int]]) -> Path:
    for number, size in enumerate(sizes):
        for name, array in zip(("images", "masks"), blocks(number, size), strict=True):
            (folder / name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(array).save(folder / name / f"{number}.png")
    return folder


@without_report()
def train(data: Path, run: Path, *flags: object) -> Path:
    quick = "--epochs", 1, "--width", 0.25, "--augment", 1, "--device", "cpu"
    succeeds("train", "--data", data, "--out", run, *quick, *flags)
    return run


def feed(title: str, run: Path) -> None:
    config = run_folder.read_config(run)
    split, trainer = (
        config.data().splits["train"].ready(),
        Trainer(config.method().cuda(), World(GPU), 0),
    )
    trainer.epoch(1, split, tqdm(disable=True), WARM_UP)
    count = WARM_UP + TURNS
    supplied, order = trainer._supply(2, split, 2 * count), np.arange(trainer.batch_size)
    on_host, supply, step = least(
        lambda: split.batch(order),
        lambda: next(supplied),
        lambda: trainer.gpu(next(supplied), 0.5),
    )
    outside = [name for name in step.launches if name != "graph"]
    print(f"{title}, in batches of {trainer.batch_size}")
    for what, seen in {"built on the host": on_host, "supplied": supply, "a step": step}.items():
        print(f"  {what}: {1e3 * seen.host_seconds:.3f} ms")
    print(f"  {len(outside)} launches outside the graph, and {step.waits} waits")


def feeding(folder: Path) -> None:
    images = write_npz(folder / "images.npz", 160, side=64)
    feed("images of 64²", train(images, folder / "classes", "--batch-size", 32))
    masks = write_masks(folder / "masks", [(48, 48)] * 12)
    feed("patches of 32²", train(masks, folder / "segments", "--patch", 32, "--batch-size", 8))


def trials(folder: Path) -> None:
    run = train(write_masks(folder / "seen", [(32, 32)] * 12), folder / "run", "--batch-size", 32)
    for low, high in ((32, 64), (32, 256)):
        sizes = np.random.default_rng(0).integers(low, high + 1, (20, 2)).tolist()
        images = write_masks(folder / f"up to {high}", sizes) / "images"
        tuner.TUNER = tuner.Tuner()
        tuner.saved_choices.save = lambda *choice: None
        succeeds("predict", run, images, "--out", folder / f"maps {high}", "--device", "cuda")
        print(f"20 images with sides of {low} to {high}: {tuner.TUNER.trials} trials")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["models", "feeding", "trials"])
    parser.add_argument("--only", default="", help="a part of the models' names")
    parser.add_argument("--thinner", type=int, default=8, help="divides the models' widths")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="escnn|e2cnn|lie_learn")
    with tempfile.TemporaryDirectory() as folder:
        parts = {
            "models": lambda: models(
                [name for name in MODELS if options.only in name], options.thinner
            ),
            "trials": lambda: trials(Path(folder)),
            "feeding": lambda: feeding(Path(folder)),
        }
        for name, part in parts.items():
            if name in options.parts:
                part()


if __name__ == "__main__":
    main()

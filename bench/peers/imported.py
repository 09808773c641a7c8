"""Measure the published kinds of model with only the import changed.

python -m bench.peers.imported

It rewrites bench/results/imported.csv and its table in docs/escnn.md. All times are CPU time on one
thread.
"""

import csv
import multiprocessing
import time
from collections.abc import Callable
from importlib.metadata import version
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

import sanain_fast as sf
from bench.pages import ROOT, fill, markdown
from sanain_fast.escnn import transfer_weights
from tests.escnn.libraries import BOTH, OURS, PUBLISHED, Initialising, shaken
from tests.escnn.resnet18 import WIDTHS, ResNet18
from tests.harness import relative_error
from tests.interop.peers import ESCNN, Peer

SEED = 17
ROUNDS = 9
RESNET = "ResNet-18 on C8"


class Row(NamedTuple):
    case: str
    escnn_build: float  # seconds
    build: float
    accelerated_step: float  # median seconds
    step: float
    step_ratio: float  # the median over the rounds
    output_error: float


def built(name: str, library: Peer) -> Any:
    torch.manual_seed(SEED)
    if name == RESNET:
        return ResNet18(library, "C8", WIDTHS["C8"])
    return PUBLISHED[name].build(1, library)


def _seconds(work: Callable[[], Any]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def _build_seconds(name: str, library: str) -> float:
    return _seconds(lambda: built(name, Initialising(library)))


def build_seconds(name: str) -> list[float]:
    """Each is built in a fork of this process, which must not have built anything yet."""
    for library in BOTH:
        assert library.FieldType  # which imports it
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        return [pool.apply(_build_seconds, (name, library.name)) for library in BOTH]


def training(model: Any, x: torch.Tensor) -> Callable[[], None]:
    optimizer = torch.optim.Adam(model.train().parameters())

    def step() -> None:
        optimizer.zero_grad()
        logits = model(x)
        F.cross_entropy(logits, torch.zeros_like(logits[:, 0], dtype=torch.long)).backward()
        optimizer.step()

    return step


def steps_and_error(name: str) -> tuple[float, float, float, float]:
    theirs, ours = shaken(built(name, ESCNN)), built(name, OURS)
    x = torch.randn((2, 3, 224, 224) if name == RESNET else PUBLISHED[name].shape)
    with torch.no_grad():
        theirs(torch.randn_like(x))  # which moves the running statistics
        transfer_weights(theirs, ours)
        error = relative_error(ours.eval()(x), theirs.eval()(x))
    steps = training(sf.accelerate(theirs), x), training(ours, x)
    rounds = [[_seconds(step) for step in steps] for _ in range(1 + ROUNDS)][1:]
    before, after = zip(*rounds, strict=True)
    return median(before), median(after), median(a / b for a, b in rounds), error


def table(rows: list[Row]) -> str:
    lines = [
        [
            row.case,
            f"{row.escnn_build:.1f}",
            f"{row.build:.3f}",
            f"{row.escnn_build / row.build:,.0f}×",
            f"{row.step_ratio:.2f}×",
            f"{row.output_error:.0e}",
        ]
        for row in rows
    ]
    builds = geometric_mean(row.escnn_build / row.build for row in rows)
    steps = geometric_mean(row.step_ratio for row in rows)
    return markdown(
        [
            "model",
            "escnn builds it in, s",
            "the import, s",
            "speed-up",
            "training, against `accelerate`",
            "outputs differ by",
        ],
        *lines,
        ["**geometric mean**", "", "", f"**{builds:.0f}×**", f"**{steps:.2f}×**", ""],
    )


def write(rows: list[Row]) -> None:
    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "escnn"))
    with open(ROOT / "bench/results/imported.csv", "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*Row._fields, "versions"])
        writer.writerows(
            [row.case, *(f"{value:.4g}" for value in row[1:]), versions] for row in rows
        )
    fill(ROOT / "docs/escnn.md", "imported", {"models": table(rows)})


def main() -> None:
    torch.set_num_threads(1)
    builds = {name: build_seconds(name) for name in (*PUBLISHED, RESNET)}
    rows = []
    for name, seconds in builds.items():
        rows.append(row := Row(name, *seconds, *steps_and_error(name)))
        print(row, flush=True)
    write(rows)


if __name__ == "__main__":
    main()

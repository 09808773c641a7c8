"""Time escnn's and e2cnn's models and layers before and after `accelerate`.

python -m bench.peers.models

It rewrites bench/results/peers.csv and the tables of docs/escnn.md.
"""

import csv
import os
import time
from collections.abc import Callable
from importlib.metadata import version
from statistics import geometric_mean, median
from typing import Any, NamedTuple

# Our kernels ask for huge pages. This has torch do the same for the peers' tensors.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

import torch
import torch.nn.functional as F

import sanain_fast as sf
from bench.pages import ROOT, fill, markdown
from bench.peers.layers import Drawn, sweep
from tests.harness import relative_error
from tests.interop.pairs import call, same_masks, trained
from tests.interop.published import MODELS

SEED = 17


class Row(NamedTuple):
    table: str
    case: str
    shape: str
    peer: float  # median seconds
    ours: float
    rounds: int
    output_error: float
    gradient_error: float
    peers_own_error: float  # of its gradient, when its input moves by one rounding

    @property
    def ratio(self) -> float:
        return self.peer / self.ours


def in_turns(steps: list[Callable[[], Any]], seconds: float, least: int) -> tuple[Any, ...]:
    """Return each step's median time, and the rounds. They alternate, so drift touches both."""
    times: list[list[float]] = [[] for _ in steps]
    end = time.perf_counter() + seconds
    while len(times[0]) < least or time.perf_counter() < end:
        for step, taken in zip(steps, times, strict=True):
            start = time.perf_counter()
            step()
            taken.append(time.perf_counter() - start)
    return *map(median, times), len(times[0])


def errors(model: Any, fast: Any, x: torch.Tensor) -> tuple[float, float, float]:
    """This also warms both up."""

    def outcome(each: Any, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        y = call(each, x := x.detach().requires_grad_())
        grads = torch.autograd.grad(y.sin().sum(), [x, *trained(each).values()])
        return y, torch.cat([grad.flatten() for grad in grads])

    with same_masks(model):
        true, found = outcome(model, x), outcome(fast, x)
        moved = outcome(model, x.nextafter(torch.randn_like(x)))
    return *map(relative_error, found, true), relative_error(moved[1], true[1])


def measure_model(name: str) -> Row:
    torch.manual_seed(SEED)
    model, x = MODELS[name].build(), torch.randn(MODELS[name].shape)
    fast = sf.accelerate(model)
    found = errors(model, fast, x)

    def training(each: Any) -> Callable[[], None]:
        optimizer = torch.optim.Adam(each.parameters())

        def step() -> None:
            optimizer.zero_grad()
            logits = each(x)
            F.cross_entropy(logits, torch.zeros_like(logits[:, 0], dtype=torch.long)).backward()
            optimizer.step()

        return step

    return Row(
        "models", name, spelled(x), *in_turns([training(model), training(fast)], 6, 5), *found
    )


def measure_layer(drawn: Drawn, seconds: float = 0.6) -> Row:
    torch.manual_seed(SEED)
    model, x = drawn.layer, torch.randn(drawn.shape, requires_grad=True)
    fast = sf.accelerate(model)
    found, seed = errors(model, fast, x), torch.randn(call(model, x).shape)

    def both_ways(each: Any) -> Callable[[], Any]:
        leaves = [x, *trained(each).values()]
        return lambda: torch.autograd.grad(each(each.in_type(x)).tensor, leaves, seed)

    times = in_turns([both_ways(model), both_ways(fast)], seconds, 7)
    return Row("layers", drawn.title, spelled(x), *times, *found)


def spelled(x: torch.Tensor) -> str:
    return "×".join(map(str, x.shape))


def tables(rows: list[Row]) -> dict[str, str]:
    models = [row for row in rows if row.table == "models"]
    layers = sorted((row for row in rows if row.table == "layers"), key=lambda row: row.ratio)
    speeds = [
        [
            row.case,
            row.shape,
            *(f"{1e3 * t:,.0f}" for t in (row.peer, row.ours)),
            f"{row.ratio:.1f}×",
        ]
        for row in models
    ]
    mean = f"**{geometric_mean(row.ratio for row in models):.1f}×**"
    kinds = {
        "convolutions": [row for row in layers if "convolution" in row.case],
        "other layers": [row for row in layers if "convolution" not in row.case],
    }
    spreads = [
        [kind, str(len(some))]
        + [f"{each.ratio:.2f}×" for each in (some[0], some[len(some) // 2], some[-1])]
        + [str(sum(row.ratio < 0.95 for row in some))]
        for kind, some in kinds.items()
    ]
    largest = [
        [kind, *(f"{max(row[column] for row in some):.0e}" for column in (-3, -2, -1))]
        for kind, some in (("models", models), ("single layers", layers))
    ]
    return {
        "models": markdown(
            ["model", "batch", "before, ms", "after, ms", "speed-up"],
            *speeds,
            ["**geometric mean**", "", "", "", mean],
        ),
        "layers": markdown(["", "layers", "worst", "median", "best", "under 0.95×"], *spreads),
        "errors": markdown(["", "outputs", "gradients", "the original's own gradients"], *largest),
    }


def main() -> None:
    rows = []
    for measure, cases in ((measure_model, MODELS), (measure_layer, sweep(SEED))):
        for case in cases:
            rows.append(row := measure(case))
            print(f"{row.ratio:6.2f}×  {row.case}, {row.shape}", flush=True)
    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "escnn", "e2cnn"))
    with open(ROOT / "bench/results/peers.csv", "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*Row._fields, "threads", "versions"])
        for row in rows:
            figures = [f"{value:.4g}" if isinstance(value, float) else value for value in row]
            writer.writerow([*figures, torch.get_num_threads(), versions])
    fill(ROOT / "docs/escnn.md", "peers", tables(rows))


if __name__ == "__main__":
    main()

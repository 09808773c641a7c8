"""The SANAIN paper's figure 2, by the protocol of its section 5.1, on narrower networks.

Each model trains for ten epochs on MNIST's first digits, with a fixed range. Its invariance error
(equation 20) is then recorded in bench/results/accuracy.jsonl.
"""

import argparse
import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bench.accuracy import digits, record
from bench.accuracy.run import hardware
from sanain_fast import models
from sanain_fast.evaluation.invariance import random_maps
from sanain_fast.models.affine import warp
from sanain_fast.models.choices import Choices
from sanain_fast.models.stacks import same_conv
from sanain_fast.nn import SANAIN, FieldBatchNorm
from sanain_fast.training import norms

STUDY = "figure2"
_TRAIN, _TEST, _EPOCHS, _BATCH, _RATE = 2048, 500, 10, 32, 0.01
_RANGE = 1.25
_SIDE, _MARGIN = 28, 10  # pixels. Only the models whose names say so have the margin.
_FIELDS = {3: (4, 6, 12), 5: (4, 6, 6, 8, 12), 7: (4, 4, 6, 6, 8, 8, 12)}
_POOLED = {3: (1, 2), 5: (1, 3), 7: (1, 3, 5)}  # after these layers
_AVERAGED_COPIES = (4, 8, 12)


def _backbone(layers: int) -> nn.Module:
    """So many 5×5 layers of SO2 fields, a quarter as wide as those of the backbone `affnist`."""
    choices = Choices(10, 1, "SO2", 1.0, learns_pose=False)
    source, stack = choices.image, list[nn.Module]()
    for number, count in enumerate(_FIELDS[layers], 1):
        target, pool = choices.regular(count), "avg" if number in _POOLED[layers] else None
        stack += [same_conv(source, target, 5), FieldBatchNorm(target, activation="elu", pool=pool)]
        source = target
    return choices.backbone(stack, source)


def _sanain(layers: int, variance_weight: float = 1e-3, stretch: float = _RANGE) -> nn.Module:
    copies = 2 if stretch > 1 else 1
    return SANAIN(
        _backbone(layers), copies, "uniaxial", stretch, False, 0.0, variance_weight, "random"
    )


def _averaged() -> nn.Module:
    """A plain CNN, averaged over any turn and the same stretches along each axis."""
    only = ["rotation", "scale", "squeeze"]
    model = models.Augerino(models.plain(_backbone(7)), 4, "averaged", 2, 0.0, "random", only)
    widths = torch.tensor([2 * math.pi, math.log(_RANGE), math.log(_RANGE)])
    model.raw_width.requires_grad_(False).copy_(widths.expm1().log())
    return model


MODELS: dict[str, Callable[[], nn.Module]] = {
    **{f"SANAIN, {layers} layers": partial(_sanain, layers) for layers in _FIELDS},
    "without the variance term": partial(_sanain, 7, 0.0),
    "with a variance weight of 10": partial(_sanain, 7, 10.0),
    "the backbone alone": partial(_sanain, 7, stretch=1.0),
    "7 layers, with a margin": partial(_sanain, 7),
    "a variance weight of 10, with a margin": partial(_sanain, 7, 10.0),
    "averaged CNN": _averaged,
}
ROWS = [*list(MODELS)[:-1], *(f"averaged CNN, {copies} copies" for copies in _AVERAGED_COPIES)]


def _split(arrays: digits.Arrays, part: str, margin: int) -> tuple[Tensor, Tensor]:
    x, y = (torch.tensor(arrays[f"{key}_{part}"]) for key in "xy")
    return F.pad(x[:, None] / 255, [margin] * 4), y.long()


def _train(model: nn.Module, x: Tensor, y: Tensor) -> None:
    optimizer = torch.optim.Adam(model.parameters(), _RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _EPOCHS * len(x) // _BATCH)
    for _ in range(_EPOCHS):
        for batch in torch.randperm(len(x)).split(_BATCH):
            optimizer.zero_grad()
            model(x[batch], y[batch]).loss.backward()
            optimizer.step()
            schedule.step()
    norms.measure(model, x[:256].split(_BATCH))


@torch.no_grad()
def _measured(model: nn.Module, x: Tensor, y: Tensor) -> record.Row:
    """The paper does not say how it draws its maps, so these are of several kinds."""
    rng = torch.Generator().manual_seed(0)
    first, second = (random_maps(len(x), 2, rng) for _ in range(2))
    maps = {
        "none": torch.eye(3).expand(len(x), 3, 3),  # only the copies are drawn anew
        "rotation": first["rotation"],
        "turned stretch": second["rotation"] @ first["uniaxial scale"] @ first["rotation"],
        "affine": first["affine"],
    }
    maps["affine"][:, :2, 2] *= _SIDE / x.shape[-1]  # a margin does not lengthen the shifts
    moved = {kind: warp(x, each.inverse()) for kind, each in maps.items()}
    moved["turned back"] = warp(moved["rotation"], maps["rotation"])  # only blurred

    def logits(inputs: Tensor) -> Tensor:
        return torch.cat([model.eval()(part) for part in inputs.split(50)])

    still = logits(x)
    moves = {kind: logits(each) - still for kind, each in moved.items()}
    errors = {kind: (move.norm(dim=1) / still.norm(dim=1)).mean() for kind, move in moves.items()}
    return {
        "test_error": 100 * float((still.argmax(1) != y).float().mean()),
        "invariance": {kind: float(error) for kind, error in errors.items()},
    }


def _variance_share(model: SANAIN, x: Tensor, y: Tensor) -> float:
    """Return the length of the variance term's gradient, over that of the cross-entropy's."""
    output, weights = model.train()(x, y), list(model.parameters())
    terms = model.variance_weight * output.variance, output.cross_entropy
    ours, theirs = (
        nn.utils.get_total_norm(torch.autograd.grad(term, weights, retain_graph=True))
        for term in terms
    )
    return float(ours / theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("originals", type=Path, help="the folder of data; see docs/results.md")
    parser.add_argument("--row", action="append", choices=MODELS, help="train only this model")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.set_num_threads(1)
    arrays = digits.first("mnist", args.originals, train=_TRAIN, test=_TEST)
    machine = {"hardware": hardware(), "torch": torch.__version__}
    for name in args.row or MODELS:
        margin = _MARGIN if "margin" in name else 0
        train, test = (_split(arrays, part, margin) for part in ("train", "test"))
        torch.manual_seed(args.seed)
        model, start = MODELS[name](), time.process_time()
        _train(model, *train)
        seconds = time.process_time() - start
        averaged = isinstance(model, models.Augerino)
        for copies in _AVERAGED_COPIES if averaged else [model.copies]:
            model.copies, row = copies, f"{name}, {copies} copies" if averaged else name
            found = _measured(model, *test) | {"cpu_seconds": seconds}
            if isinstance(model, SANAIN):
                found["variance_share"] = _variance_share(model, *(each[:256] for each in train))
            record.add(
                {"study": STUDY, "row": row, "seed": args.seed, "flags": ""} | found | machine
            )
            print(row, found)


if __name__ == "__main__":
    main()

"""Draw the manual's pictures into docs/images, from the package's own layers and from real runs.

FOLDER is where the tutorials were followed. It also needs `sanain-fast train --out runs/digits`.
"""

import argparse
import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

import sanain_fast as sf
from sanain_fast import ops
from sanain_fast.data.masks.patches import MaskSplit
from sanain_fast.data.sources import digits
from sanain_fast.data.sources.distortions import rotations
from sanain_fast.nn import FieldType, SteerableConv
from sanain_fast.nn.pose_head import PoseHead
from sanain_fast.runs import run_folder
from sanain_fast.steerable.basis import filter_basis
from sanain_fast.steerable.harmonic import harmonic_form
from sanain_fast.tasks import maps

IMAGES = Path(__file__).parents[1] / "images"
BLUE, ORANGE = "#0072b2", "#d55e00"


def _figure(width: float, height: float) -> Figure:
    return Figure((width, height), dpi=110, layout="constrained")


def _show(axes: Any, image: Any, title: str = "", label: str = "", signed: bool = False) -> None:
    most = float(abs(image).max())
    axes.imshow(image, "RdBu_r" if signed else "gray", vmin=-most if signed else None, vmax=most)
    axes.set(title=title, ylabel=label, xticks=[], yticks=[])


def _edge_detector() -> SteerableConv:
    """Return a layer whose first filter is as near to a Gaussian's slope as its basis allows."""
    conv = SteerableConv(
        FieldType("C8", 1, "trivial"), FieldType("C8", 1), 7, padding=3, bias=False
    )
    responses = []
    for weight in torch.eye(conv.weight.numel()):
        conv.weight[0, 0] = weight
        responses.append(_filters(conv)[0].flatten())
    y, x = torch.meshgrid(*[torch.arange(-3.0, 4)] * 2, indexing="ij")
    slope = x * torch.exp(-(x**2 + y**2) / 3)
    conv.weight[0, 0] = torch.stack(responses, 1).pinverse() @ slope.flatten()
    return conv


def _filters(conv: SteerableConv) -> Tensor:
    impulse = torch.zeros(1, 1, 7, 7)
    impulse[..., 3, 3] = 1
    return conv(impulse)[0].flip(1, 2)


def fields(folder: Path) -> Figure:
    letter = torch.zeros(1, 1, 48, 48)
    letter[..., 8:40, 13:20] = letter[..., 8:15, 13:36] = letter[..., 22:28, 13:31] = 1
    conv, figure = _edge_detector(), _figure(9.5, 3.5)
    top, *rows = figure.subplots(3, 9)
    top[0].axis("off")
    for channel, kernel in enumerate(_filters(conv)):
        _show(top[1 + channel], kernel, f"{45 * channel}°", "filter" * (not channel), signed=True)
    for quarters, (row, label) in enumerate(zip(rows, ("input", "turned by 90°"), strict=True)):
        x = letter.rot90(quarters, (2, 3))
        _show(row[0], x[0, 0], label=label)
        for axes, channel in zip(row[1:], conv(x)[0].relu(), strict=True):
            _show(axes, channel)
        for spine in row[1 + 2 * quarters].spines.values():
            spine.set(color=ORANGE, linewidth=4)
    return figure


def harmonic(folder: Path) -> Figure:
    form = harmonic_form(filter_basis("C8.regular", "C8.regular", 5, 1))
    figure = _figure(9.5, 3.2)
    grid = figure.add_gridspec(2, height_ratios=(1, 1.7))
    above, below = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    above.suptitle("The stencils")
    for axes, stencil in zip(above.subplots(1, len(form.stencils)), form.stencils, strict=True):
        _show(axes, stencil, signed=True)
    dense = np.ones((8, 8 * 5 * 5))
    blocks = np.zeros_like(dense)
    product = row = 0
    for block in form.blocks:
        blocks[product : product + block.products, row : row + block.rows] = 1
        product, row = product + block.products, row + block.rows
    for axes, name, used in zip(
        below.subplots(2), ("Dense", "Harmonic"), (dense, blocks), strict=True
    ):
        axes.pcolormesh(
            used[::-1], cmap="Blues", vmin=0, vmax=1.3, edgecolor="white", linewidth=0.2
        )
        axes.set(title=f"{name}: {used.sum():,.0f} multiplies", aspect=1)
        axes.axis("off")
    return figure


def copies(folder: Path) -> Figure:
    x = torch.tensor(np.array(Image.open(folder / "patches/Industrial/Industrial_1.jpg"))) / 255
    shown = {
        "input": ((1, 1), "zeros"),
        "width × 1.3": ((1, 1.3), "zeros"),
        "height × 1.3": ((1.3, 1), "zeros"),
        'width × 0.75\nfill="zeros"': ((1, 0.75), "zeros"),
        'width × 0.75\nfill="reflect"': ((1, 0.75), "reflect"),
    }
    figure = _figure(8, 2.1)
    for axes, (title, (scale, fill)) in zip(figure.subplots(1, 5), shown.items(), strict=True):
        copy = ops.warp_copies(x.permute(2, 0, 1)[None], x.new_tensor([[scale]]), fill)
        _show(axes, copy[0, 0].permute(1, 2, 0).clamp(0, 1), title)
    return figure


def frame(folder: Path) -> Figure:
    """Show one digit under affine maps and on several grounds, above its frames."""
    torch.manual_seed(0)
    upright = digits.upright()
    digit, _ = upright.batch(np.flatnonzero(upright.labels == 4)[:1])
    # Each is the angle of a stretch, its two factors, the turn after it, and the digit's place.
    poses = [
        (0, 1.6, 1.6, 0, 0, 0),
        (0, 0.9, 0.9, 30, -15, 14),
        (45, 2.6, 1.2, -20, 2, 0),
        (100, 1.1, 2.1, 25, 6, -8),
        (20, 1.5, 1.0, -10, -10, -12),
        (140, 2.0, 1.2, 15, 4, 6),
    ]
    angle, wide, high, turn, *place = torch.tensor(poses).T
    axes, factors = rotations(angle.deg2rad()), torch.stack([wide, high], 1).diag_embed()
    inverse = (rotations(turn.deg2rad()) @ axes @ factors @ axes.mT).inverse()
    maps = torch.cat([inverse, -inverse @ torch.stack(place, 1)[..., None]], 2)
    x = ops.affine_warp(digit.expand(len(poses), -1, -1, -1), maps[None], (72, 72))
    x[3] += 0.12 * torch.randn_like(x[3])
    for top, left in ((54, 10), (60, 56), (44, 62), (8, 60), (62, 34)):
        x[4, :, top : top + 4, left : left + 3] = 1
    x[5] = 1 - x[5]
    titles = "as it is", "small", "stretched", "in noise", "in clutter", "dark on white"

    framing, figure = sf.nn.Frame(side=32).eval(), _figure(9.5, 3.5)
    found, views = framing.measured(x), framing(x)
    views[5] += 1  # a frame's background is 0, which would be drawn grey
    circle = rotations(torch.linspace(0, 2 * torch.pi, 100))[..., 0].T
    rows, columns = (found.centre + 2.5 * found.root @ circle + (72 - 1) / 2).unbind(1)
    for at, (above, below) in enumerate(figure.subplots(2, len(x)).T):
        _show(above, x[at, 0], titles[at], "input" * (not at))
        above.plot(columns[at], rows[at], color=ORANGE, scalex=False, scaley=False)
        _show(below, views[at, 0], label="its frame" * (not at))
    return figure


def pose(folder: Path) -> Figure:
    run = folder / "runs/digits"
    backbone: Any = sf.load(run).backbone
    head = backbone.classifier
    assert isinstance(head, PoseHead)
    test, _ = run_folder.read_config(run).split("test")
    six, _ = test.batch(np.flatnonzero(test.labels == 6)[:1])
    x = torch.cat([six, six.rot90(2, (2, 3))])
    joint = head.joint(backbone.body(backbone.stem(x)))
    log_prior = head.joint(torch.zeros(1, head.evidence.in_type.channels, 1, 1))[0, 0].log_softmax(
        0
    )
    angles, figure = np.arange(8), _figure(9.5, 3.6)
    grid = figure.subplot_mosaic("aeP\nbfP", width_ratios=(1, 2.6, 2.6))
    for image, both, picture, bars in zip(x, joint, "ab", "ef", strict=True):
        _show(grid[picture], image[0], f"answer: {both.logsumexp(1).argmax()}")
        for digit, offset, colour in ((6, -0.2, BLUE), (9, 0.2, ORANGE)):
            evidence = both[digit] - log_prior
            grid[bars].bar(angles + offset, evidence, 0.4, color=colour, label=f"for {digit}")
        grid[bars].set(ylabel="evidence")
    grid["e"].legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    grid["P"].bar(angles, log_prior.exp(), color="grey")
    grid["P"].set(title="the learned prior")
    for name in "efP":
        grid[name].set_xticks(angles, head.pose_names())
        grid[name].spines[["top", "right"]].set_visible(False)
    return figure


def nuclei(folder: Path) -> Figure:
    """Show the test images at five evenly spaced ranks of Dice, so that none is picked by eye."""
    run = folder / "runs/nuclei"
    model, (test, _) = sf.load(run), run_folder.read_config(run).split("test")
    assert isinstance(test, MaskSplit)
    cases = []
    for index in range(len(test)):
        scene, true = test.whole(index)
        said = maps.classes(model, scene)
        cases.append((2 * (said * true).sum() / (said + true).sum(), index, said))
    cases.sort(key=lambda case: -case[0])
    figure = _figure(9.5, 2.3)
    for axes, share in zip(figure.subplots(1, 5), (0.1, 0.3, 0.5, 0.7, 0.9), strict=True):
        dice, index, said = cases[int(share * len(cases))]
        side = min(*said.shape, 256)
        image = np.array(Image.open(test.items[index]).convert("RGB"))[:side, :side]
        _show(axes, image / image.max(), f"Dice {dice:.2f}")
        axes.contour(said[:side, :side], [0.5], colors="#ffa500", linewidths=1)
    return figure


def report(folder: Path) -> None:
    page = (folder / "runs/land/report.html").resolve().as_uri()
    flags = ["--headless", "--hide-scrollbars", "--window-size=1100,790"]
    flags += ["--disable-background-networking", *["--no-sandbox"] * (os.geteuid() == 0)]
    subprocess.run(["chromium", *flags, f"--screenshot={IMAGES / 'report.png'}", page], check=True)


PICTURES: dict[str, Callable[[Path], Figure | None]] = {
    draw.__name__: draw for draw in (fields, harmonic, copies, frame, pose, nuclei, report)
}


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--only", nargs="+", choices=PICTURES, default=PICTURES)
    args = parser.parse_args()
    for name in args.only:
        if figure := PICTURES[name](args.folder):
            figure.savefig(IMAGES / f"{name}.png")


if __name__ == "__main__":
    main()

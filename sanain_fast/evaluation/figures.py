"""The pieces of the report, as HTML. Every function escapes the text that it is given."""

import base64
import io
import math
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

import matplotlib
import torch
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from PIL import Image
from torch import Tensor

from sanain_fast.tasks.sections import Curves, Item, Matrix, Panels, Picture, Scatter, Table

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
_CHART_STYLE: Any = {
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.prop_cycle": cycler(linestyle=["-", "--"]) * cycler(color=_COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 8,
    "grid.color": "#dddddd",
    "legend.frameon": False,
    "svg.fonttype": "none",  # text stays text
    "svg.hashsalt": "sanain-fast",  # the same chart gives the same file
    "text.parse_math": False,
    "text.usetex": False,
}
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
_LARGEST_PICTURE = 192
_MOST_POINTS = 2000


@matplotlib.rc_context(_CHART_STYLE)
def chart(
    title: str,
    xs: Sequence[float],
    series: Mapping[str, Sequence[float]],
    band: Sequence[tuple[float, float]] = (),
    **axis: Any,
) -> str:
    """Return a line chart, shaded between the low and the high value that `band` has for each x.

    `axis` goes to matplotlib's `Axes.set`, as `xlabel` or `ylim` may.
    """
    figure = Figure((3.6, 2.3))
    axes = figure.add_axes((0.14, 0.18, 0.82, 0.78))
    for name, ys in series.items():
        axes.plot(xs, ys, label=name, marker="." if len(xs) < 40 else "", clip_on=False)
    if band:
        low, high = zip(*band, strict=True)
        axes.fill_between(xs, low, high, color=_COLOURS[0], alpha=0.2, linewidth=0)
    axes.locator_params("x", integer=max(xs) > 1 or len(xs) == 1, nbins=5, min_n_ticks=1)
    axes.locator_params("y", nbins=5)
    axes.set(**axis)
    if len(series) > 1:
        axes.legend(axes.lines, series, ncols=math.ceil(len(series) / 6))
    return _drawn(figure, title)


@matplotlib.rc_context(_CHART_STYLE)
def scatter(title: str, true: Sequence[float], predicted: Sequence[float]) -> str:
    figure, step = Figure((3.6, 3.3), layout="constrained"), math.ceil(len(true) / _MOST_POINTS)
    axes = figure.add_subplot(xlabel="true", ylabel="predicted")
    ends = [min(*true, *predicted), max(*true, *predicted)]
    axes.plot(ends, ends, color="#999999", linewidth=0.8)
    axes.plot(true[::step], predicted[::step], ".", markersize=4, alpha=0.6)
    axes.locator_params(nbins=5)
    return _drawn(figure, title)


def _drawn(figure: Figure, title: str) -> str:
    figure.savefig(file := io.StringIO(), format="svg", metadata=_NO_METADATA)
    drawing = file.getvalue().partition("<svg")[2]  # without the XML prologue
    return (
        f'<figure class="chart"><figcaption><b>{escape(title)}</b></figcaption>'
        f'<svg role="img" aria-label="{escape(title)}"{drawing}</figure>'
    )


def picture(x: Tensor, *caption: str) -> str:
    """Show one input, brightened to its own maximum. A volume is averaged along its depth."""
    x = x.cpu().mean(1) if x.ndim == 4 else x.cpu()
    x = x if len(x) == 3 else x.mean(0, keepdim=True).expand(3, -1, -1)
    x = x - x.min().clamp(max=0)  # a standardised input has values below 0
    x = x / x.max().clamp(min=1e-12)
    return _shown(x, caption, "sample")


def _shown(x: Tensor, caption: Sequence[str], style: str) -> str:
    image = Image.fromarray((255 * x).round().to(torch.uint8).permute(1, 2, 0).numpy())
    image.thumbnail((_LARGEST_PICTURE, _LARGEST_PICTURE))
    image.save(file := io.BytesIO(), "PNG")
    source = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
    lines = "<br>".join(map(escape, caption))
    return (
        f'<figure class="{style}"><img src="{source}" alt="{escape(", ".join(caption))}">'
        f"<figcaption>{lines}</figcaption></figure>"
    )


def table(rows: Iterable[Sequence[object]]) -> str:
    cells = ("".join(f"<td>{escape(str(cell))}</td>" for cell in row) for row in rows)
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in cells) + "</table>"


def matrix(counts: Tensor, names: Sequence[str]) -> str:
    """Return a table of counts, each shaded by its share of the row."""
    rows = ["<th></th>" + "".join(f"<th><span>{escape(name)}</span></th>" for name in names)]
    for index, (name, row) in enumerate(zip(names, counts.tolist(), strict=True)):
        cells = f"<th>{escape(name)}</th>"
        for column, count in enumerate(row):
            colour = "0,114,178" if column == index else "213,94,0"
            shade = 0.6 * math.sqrt(count / max(sum(row), 1))
            cells += f'<td style="background:rgba({colour},{shade:.2f})">{count or ""}</td>'
        rows.append(cells)
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<div class="wide"><table class="matrix">{body}</table></div>'


def item(content: Item) -> str:
    """Return one part of a task's section."""
    match content:
        case Table(rows):
            return table(rows)
        case Curves(title, xlabel, xs, series):
            return chart(title, xs, series, xlabel=xlabel)
        case Matrix(counts, names):
            return matrix(counts, names)
        case Picture(x, caption):
            return picture(x, *caption)
        case Panels(pictures, caption, large):
            row = "".join(_shown(x, [title], "panel") for title, x in pictures.items())
            return (
                f'<figure class="{"crop" if large else "case"}"><div class="row">{row}</div>'
                f"<figcaption><b>{escape(caption)}</b></figcaption></figure>"
            )
        case Scatter(title, true, predicted):
            return scatter(title, true, predicted)

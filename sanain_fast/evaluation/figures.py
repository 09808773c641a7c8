"""The pieces of the report, as HTML. Every function escapes the text that it is given."""

import base64
import io
import math
from collections.abc import Iterable, Mapping, Sequence
from html import escape

import torch
from PIL import Image
from torch import Tensor

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 310, 8, 168  # of a chart's plot, in its own units
_LARGEST_PICTURE = 192


def _ticks(values: Iterable[float], finest: float) -> list[float]:
    """Return round numbers that enclose the values."""
    values = list(values)
    low, high = min(values), max(values)
    rough = max((high - low) / 5, finest)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first = math.floor(low / step)
    return [step * index for index in range(first, max(math.ceil(high / step), first + 1) + 1)]


def chart(
    title: str,
    x_label: str,
    xs: Sequence[float],
    series: Mapping[str, Sequence[float]],
    x_ticks: Sequence[float] = (),
    y_covers: Sequence[float] = (),
) -> str:
    """Return a line chart whose vertical axis takes in `y_covers` as well as the series."""
    x_ticks = x_ticks or _ticks(xs, 1)
    y_ticks = _ticks([*y_covers, *(y for ys in series.values() for y in ys)], 1e-3)

    def across(x: float) -> str:
        return f"{_LEFT + (_RIGHT - _LEFT) * (x - x_ticks[0]) / (x_ticks[-1] - x_ticks[0]):.1f}"

    def up(y: float) -> str:
        return f"{_BOTTOM - (_BOTTOM - _TOP) * (y - y_ticks[0]) / (y_ticks[-1] - y_ticks[0]):.1f}"

    parts = [f'<text x="{(_LEFT + _RIGHT) // 2}" y="{_BOTTOM + 30}">{escape(x_label)}</text>']
    parts += [f'<text x="{across(x)}" y="{_BOTTOM + 15}">{x:g}</text>' for x in x_ticks]
    for y in y_ticks:
        parts.append(f'<path d="M{_LEFT} {up(y)}H{_RIGHT}" stroke="#ddd"/>')
        parts.append(f'<text class="y" x="{_LEFT - 6}" y="{up(y)}">{y:g}</text>')
    legend = ""
    for number, (name, ys) in enumerate(series.items()):
        colour = _COLOURS[number % len(_COLOURS)]
        points = " ".join(f"{across(x)},{up(y)}" for x, y in zip(xs, ys, strict=True))
        dashes = ' stroke-dasharray="5 4"' if number >= len(_COLOURS) else ""
        parts.append(f'<polyline points="{points}" stroke="{colour}"{dashes}/>')
        for x, y in zip(xs, ys, strict=True):
            parts.append(
                f'<circle cx="{across(x)}" cy="{up(y)}" r="{2.5 if len(xs) < 40 else 1}" '
                f'fill="{colour}"><title>{x:g}: {y:.4g}</title></circle>'
            )
        legend += (
            f' <span style="color:{colour}">{"┅" if dashes else "●"}&nbsp;{escape(name)}</span>'
        )
    return (
        f'<figure class="chart"><figcaption><b>{escape(title)}</b>{legend * (len(series) > 1)}'
        f'</figcaption><svg viewBox="0 0 324 204" role="img" aria-label="{escape(title)}">'
        f"{''.join(parts)}</svg></figure>"
    )


def picture(x: Tensor, *caption: str) -> str:
    """Show one input, brightened to its own maximum. A volume is averaged along its depth."""
    x = x.cpu().mean(1) if x.ndim == 4 else x.cpu()
    x = x if len(x) == 3 else x.mean(0, keepdim=True).expand(3, -1, -1)
    x = (x / x.max().clamp(min=1e-12)).clamp(0, 1)
    image = Image.fromarray((255 * x).round().to(torch.uint8).permute(1, 2, 0).numpy())
    image.thumbnail((_LARGEST_PICTURE, _LARGEST_PICTURE))
    image.save(file := io.BytesIO(), "PNG")
    source = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
    lines = "<br>".join(map(escape, caption))
    return (
        f'<figure class="sample"><img src="{source}" alt="{escape(", ".join(caption))}">'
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

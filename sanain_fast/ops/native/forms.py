"""Other harmonic forms of the same convolution, and what each costs the C++ kernel.

The kernel follows the tables of `steerable/harmonic.py`, with two extensions. A form may have more
or fewer components than its field has channels. A row may be a sum of other rows, whose terms then
have the stencil `OTHER_ROW`.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from sanain_fast.steerable.group import Array
from sanain_fast.steerable.harmonic import Block, Entry, HarmonicForm, Row, Term

OTHER_ROW = -1
Weights = dict[int, float]  # one element of a matrix, as the factor of each filter


def _blocks(form: HarmonicForm) -> Iterator[tuple[range, range]]:
    """Yield each block's products and rows."""
    first_product = first_row = 0
    for products, rows in form.blocks:
        yield range(first_product, first_product + products), range(first_row, first_row + rows)
        first_product, first_row = first_product + products, first_row + rows


def _elements(form: HarmonicForm) -> dict[tuple[int, int], Weights]:
    found: dict[tuple[int, int], Weights] = defaultdict(dict)
    for entry in form.entries:
        weights = found[entry.product, entry.row]
        weights[entry.filter] = weights.get(entry.filter, 0.0) + entry.factor
    return found


def ordered_entries(form: HarmonicForm) -> list[Entry]:
    """List the entries by product and row, with a zero where a block has none."""
    elements = _elements(form)
    return [
        Entry(index, *place, factor)
        for products, rows in _blocks(form)
        for place in product(products, rows)
        for index, factor in (elements[place] or {0: 0.0}).items()
    ]


def trimmed(form: HarmonicForm) -> HarmonicForm:
    """Drop the components that no row uses. If `analyse` is the identity, it is free, and stays."""
    used = sorted({term.component for row in form.rows for term in row})
    if np.array_equal(form.analyse, np.eye(len(form.analyse))):
        return form
    number = {component: index for index, component in enumerate(used)}
    rows = (tuple(t._replace(component=number[t.component]) for t in row) for row in form.rows)
    return replace(form, analyse=form.analyse[used], rows=tuple(rows))


def normalised(form: HarmonicForm) -> HarmonicForm:
    """Scale each stencil's largest tap and each row's first term to 1, which saves a multiply."""
    taps = form.stencils.reshape(len(form.stencils), -1)[:, ::-1]
    largest = np.argmax(abs(taps) > (1 - 1e-9) * abs(taps).max(1, keepdims=True), 1)
    peaks = [float(line[tap]) or 1.0 for line, tap in zip(taps, largest, strict=True)]
    leads: list[float] = []
    rows = []
    for row in form.rows:
        factors = [f * (leads[c] if j == OTHER_ROW else peaks[j]) for c, j, f in row]
        leads.append(factors[0] if factors else 1.0)
        rows.append(tuple(Term(*t[:2], f / leads[-1]) for t, f in zip(row, factors, strict=True)))
    return replace(
        form,
        stencils=(form.stencils.T / peaks).T,
        rows=tuple(rows),
        entries=tuple(e._replace(factor=e.factor * leads[e.row]) for e in form.entries),
    )


def _ratio(multiple: Weights, weights: Weights) -> float:
    """Return the number that takes `weights` to `multiple`, or NaN."""
    if not weights or multiple.keys() != weights.keys():
        return np.nan
    first, *others = (multiple[index] / factor for index, factor in weights.items())
    return first if all(abs(other - first) < 1e-11 for other in others) else np.nan


def _complex_pairs(
    elements: dict[tuple[int, int], Weights], products: range, rows: range
) -> list[tuple[int, int, float]]:
    """List (u, v, s) if the block sums complex products with row u + i·s·row v. Else list none."""
    if len(products) != 2:
        return []
    real, imaginary = products
    candidates = {frozenset(elements[imaginary, row]): row for row in rows}
    pairs, left = [], set(rows)
    for u in rows:
        if u not in left:
            continue
        left.remove(u)
        if (v := candidates.get(frozenset(elements[real, u]))) not in left:
            return []
        s = _ratio(elements[imaginary, v], elements[real, u])
        if not abs(s + _ratio(elements[real, v], elements[imaginary, u])) < 1e-11:
            return []
        left.remove(v)
        pairs.append((u, v, s))
    return pairs


def three_multiplies(form: HarmonicForm) -> HarmonicForm:
    """Take each complex product by three real ones, for one more row.

    (a + ib)(u + iv) is a(u + v) - (a + b)v + i·(a(u + v) + (b - a)u).
    """
    elements = _elements(form)
    rows: list[Row] = []
    blocks: list[Block] = []
    entries: list[Entry] = []
    columns: list[Array] = []

    def add(product: int, row: int, *parts: tuple[Weights, float]) -> None:
        for weights, scale in parts:
            entries.extend(Entry(i, product, row, scale * factor) for i, factor in weights.items())

    for products, old_rows in _blocks(form):
        first, start = len(columns), len(rows)
        if not (pairs := _complex_pairs(elements, products, old_rows)):
            for (i, old_product), (j, old_row) in product(enumerate(products), enumerate(old_rows)):
                add(first + i, start + j, (elements[old_product, old_row], 1))
            rows += [form.rows[row] for row in old_rows]
            blocks.append(Block(len(products), len(old_rows)))
            columns += [form.synthesise[:, column] for column in products]
            continue
        count, (real, imaginary) = len(pairs), products
        rows += [form.rows[u] for u, _, _ in pairs] + [form.rows[v] for _, v, _ in pairs]
        for row, (u, _, s) in enumerate(pairs, start):
            a, b = elements[real, u], elements[imaginary, u]
            rows.append((Term(row, OTHER_ROW, 1.0), Term(row + count, OTHER_ROW, s)))
            add(first, row, (b, 1), (a, -1))
            add(first + 1, row + count, (a, s), (b, s))
            add(first + 2, row + 2 * count, (a, 1))
        blocks += [Block(1, count)] * 3
        cosine, sine = form.synthesise[:, real], form.synthesise[:, imaginary]
        columns += [sine, -cosine, cosine + sine]
    tables = tuple(rows), tuple(blocks), tuple(entries), np.stack(columns, 1)
    return HarmonicForm(form.analyse, form.stencils, *tables)


def _unweighted(count: int) -> tuple[tuple[Block, ...], tuple[Entry, ...]]:
    """Return the blocks and entries that leave the rows as they are, given one weight of 1."""
    return (Block(1, 1),) * count, tuple(Entry(0, row, row, 1.0) for row in range(count))


def filtering(form: HarmonicForm) -> HarmonicForm:
    """The first half of a form: from a field to its rows."""
    count = len(form.rows)
    return HarmonicForm(form.analyse, form.stencils, form.rows, *_unweighted(count), np.eye(count))


def filtering_adjoint(form: HarmonicForm) -> HarmonicForm:
    channels = sorted({term[:2] for row in form.rows for term in row})
    number = {channel: index for index, channel in enumerate(channels)}
    analyse = np.zeros((len(channels), len(form.rows)))
    for index, row in enumerate(form.rows):
        for term in row:
            analyse[number[term[:2]], index] += term.factor
    used = sorted({component for component, _ in channels})
    rows = tuple(tuple(Term(i, j, 1.0) for (a, j), i in number.items() if a == c) for c in used)
    flipped = np.flip(form.stencils, tuple(range(1, form.stencils.ndim)))
    return HarmonicForm(analyse, flipped, rows, *_unweighted(len(used)), form.analyse[used].T)


def mixing_adjoint(form: HarmonicForm) -> HarmonicForm:
    """The adjoint of the second half, which takes rows to the output pixel by pixel."""
    return HarmonicForm(
        analyse=form.synthesise.T,
        stencils=np.ones((1,) * form.stencils.ndim),
        rows=tuple((Term(index, 0, 1.0),) for index in range(form.synthesise.shape[1])),
        blocks=tuple(Block(rows, products) for products, rows in form.blocks),
        entries=tuple(Entry(i, row, column, factor) for i, column, row, factor in form.entries),
        synthesise=np.eye(len(form.rows)),
    )


def cost(
    form: HarmonicForm, fields_in: int, fields_out: int, output: bool, grad_lanes: int = 0
) -> float:
    """Estimate the cycles of a call for one vector of pixels.

    Args:
        output: whether the call computes its output.
        grad_lanes: a vector's width, if it computes the weights' gradient.
    """

    def moving(matrix: Array, channels: int) -> float:
        """A field's way between a map and its irreps."""
        identity = np.array_equal(matrix, np.eye(len(matrix)))
        transform = 0 if identity else np.count_nonzero(abs(matrix) > 1e-14) / 4 + 2 * len(matrix)
        return 10 + 10 * channels + transform

    taps, axes = form.stencils[0].size, form.stencils.ndim - 1
    filtered = {term[:2] for row in form.rows for term in row if term.stencil != OTHER_ROW}
    folding = 0.8 * taps * len({component for component, _ in filtered})
    stencils = 0.8 * len(filtered) * taps / 2**axes
    reading = moving(form.analyse, form.analyse.shape[1])
    writing = moving(form.synthesise, len(form.synthesise)) + 2 * form.synthesise.shape[1]
    total = fields_in * (reading + folding + stencils + 2.2 * len(form.rows))
    if output:
        total += fields_out * (writing + 0.6 * fields_in * form.multiplies)
    if grad_lanes:
        least = min(grad_lanes, 4)  # the fewest columns that a vector holds
        padded = sum(-(-p * fields_out // least) * least * rows for p, rows in form.blocks)
        total += fields_out * writing + fields_in * min(0.7 * padded, fields_out * form.multiplies)
    return total

"""Which values of a set's masks mean that a pixel has no label."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence

import numpy as np

from sanain_fast.data.masks.census import Census, totals
from sanain_fast.data.masks.codes import COLOUR, listed, spelled
from sanain_fast.data.masks.regions import Regions

_MARKERS = (255, 65535, -1, -100, -9999)  # that tools put beside class numbers
_FAR = 8  # times the widest gap between the class numbers
_SPECK = 4  # pixels in one mask
_NEGLIGIBLE = 0.01  # of another value's pixels
_SLIPS = 0.1  # of a marker's pixels. Classes that are this much rarer may be mistakes.
_SPARSE = 0.1  # the most of the pixels that scribbles cover
_DOT = 30  # pixels, of a click with a brush
_SLENDER = {2: 20, 3: 200}  # a disc has about 10 and a ball 65, as `_drawn_by_hand` measures it
_VISIBLE = 0.35  # the least share of the steps across a true outline that go one way


def _few(masks: Sequence[Census]) -> float:
    return max(len(masks) / 10, 1)


def only_zero_is_marked(masks: Sequence[Census]) -> bool:
    """Say whether the files call 0 no data, as GIS tools do with the ground around shapes."""
    return {code for mask in masks for code in mask.no_data} == {0}


def strays(masks: Sequence[Census], values: Collection[float]) -> set[float]:
    """Return the values that are only a speck, in one mask or in very few."""
    pixels = totals(masks)
    largest = max((pixels[code] for code in values if code), default=0)
    homes = Counter(code for mask in masks for code in mask.counts)
    more = {code for mask in masks for code, count in mask.counts.items() if count > _SPECK}
    rare = (code for code in values if code not in more and homes[code] <= _few(masks))
    return {code for code in rare if code and pixels[code] <= _NEGLIGIBLE * largest}


def _in_doubt(marker: float, others: Collection[float], why: str) -> ValueError:
    return ValueError(
        f"{spelled(marker)} may mark pixels without a label, beside the classes {listed(others)}, "
        f"or be a class itself{why}; name the value that is no class, as in --unlabelled-value "
        f"{spelled(marker)}, or name the classes in a dataset.json"
    )


def marker(masks: Sequence[Census], values: Collection[float]) -> float | None:
    """Return a value such as 255 if it stands apart from class numbers, as no class would."""
    found = next((code for code in _MARKERS if code in values), None)
    others = sorted(code for code in values if code != found and code < COLOUR)
    objects = [code for code in others if code]
    if found is None or len(others) < 2 or others[0] < 0 or any(code % 1 for code in others):
        return None
    if found > 0 and found - others[-1] <= _FAR * np.diff(others).max():
        return None
    if found == -1 and others == [0, 1]:
        raise _in_doubt(found, others, ", as in a map of losses and gains")

    with_marker = [mask for mask in masks if found in mask.counts]
    with_objects = [mask for mask in masks if any(code in mask.counts for code in objects)]
    if found > 0 and not any(found in mask.counts for mask in with_objects):
        other = with_objects[0]
        raise ValueError(
            f"{with_marker[0].name} marks its objects with {found}, but {other.name} with "
            f"{listed(other.counts.keys() & objects)}; save all masks alike"
        )
    pixels = totals(masks)
    share = sum(pixels[code] for code in objects) / pixels[found]
    if found > 0 and pixels[0] > pixels[found]:  # as if it marked objects on a background
        rare = len(with_objects) < len(with_marker) / 2
        if rare or share < _SLIPS:
            why = f", with {listed(objects)} a slip, as in {with_objects[0].name}"
            raise _in_doubt(found, others, why)
    return found


def _drawn_by_hand(marks: Regions) -> bool:
    """Say whether the regions are dots or slender strokes, and those of two values seldom meet."""
    axes = marks.centre.shape[1]
    slenderness = marks.piece * (1 - marks.inner) ** axes  # which does not change with the size
    strokes = np.median(marks.piece) <= _DOT or np.median(slenderness) >= _SLENDER[axes]
    return bool(strokes) and marks.mean(marks.touching) < 0.5


def check_not_scribbles(
    masks: Sequence[Census], values: Sequence[float], regions: Callable[[], Regions]
) -> None:
    """Refuse thin strokes on 0, if one kind of them follows nothing that the images show.

    That kind would be the strokes on the background, and 0 all that nobody marked.
    """
    pixels = totals(masks)
    share = sum(pixels[code] for code in values) / pixels.total()
    if share > _SPARSE or not _drawn_by_hand(strokes := regions().of(values)):
        return
    for code in values:
        own = strokes.of([code])
        rise, roughness = np.abs(own.rise.sum(0)), own.roughness.sum(0)
        if own.pixels.sum() >= strokes.pixels.sum() / 10 and (rise <= _VISIBLE * roughness).all():
            raise ValueError(
                f"the values {listed(values)} cover {share:.2%} of the pixels, and the outline of "
                f"{spelled(code)} follows no edge in the images. If they are scribbles and 0 has "
                "no label, give --unlabelled-value 0; if 0 is the background, name it so in a "
                "dataset.json"
            )

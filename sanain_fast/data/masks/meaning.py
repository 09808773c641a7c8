"""One reading of a set's masks, made from all of them: a `Legend`, and the lines that tell it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sanain_fast.data.io import formats
from sanain_fast.data.masks import no_label, numbering, smoothing
from sanain_fast.data.masks.census import MAX_CLASSES, Census, too_many, totals
from sanain_fast.data.masks.codes import NOT_A_NUMBER, listed, spelled
from sanain_fast.data.masks.legend import Legend, unknown_value
from sanain_fast.data.masks.regions import Regions

_NO_LABEL_NAMES = ("ignore", "unlabelled", "unlabeled")  # nnU-Net reserves the first
_CELLPOSE_ENDING = "_masks"


@dataclass(frozen=True)
class Evidence:
    """What is known of a set's masks.

    Attributes:
        masks: those of all splits.
        training: those of the training split.
        regions: measures how their values lie. That takes time, and is often not needed.
        names: each spelled value's name, from a dataset.json.
        unlabelled_value: the user's word on which value means no label.
        separate: whether objects are to be told apart, or None if they are where they have numbers.
    """

    masks: Sequence[Census]
    training: Sequence[Census]
    regions: Callable[[], Regions]
    names: Mapping[str, str]
    unlabelled_value: int | None
    separate: bool | None = False

    def name(self, code: float) -> str | None:
        return self.names[key].lower() if (key := spelled(code)) in self.names else None

    def without_no_data(self) -> "Evidence":
        masks = [mask.without_no_data() for mask in self.masks]
        training = [mask.without_no_data() for mask in self.training]
        return replace(self, masks=masks, training=training)


def _without_label(evidence: Evidence) -> tuple[dict[float, str], set[float]]:
    """Return the codes that mean no label, each with the reason, and those that may be slips."""
    masks, present = evidence.masks, totals(evidence.masks).keys()
    reasons: dict[float, str] = {NOT_A_NUMBER: "no data"} if NOT_A_NUMBER in present else {}
    for code in present:
        if evidence.name(code) in _NO_LABEL_NAMES:
            reasons[code] = f"{evidence.name(code)!r} in dataset.json"
    if evidence.unlabelled_value is not None:
        reasons = {evidence.unlabelled_value: "--unlabelled-value"} | reasons
    strays = {
        code for code in no_label.strays(masks, present - reasons.keys()) if not evidence.name(code)
    }
    if evidence.unlabelled_value is None:
        trained = totals(evidence.training).keys() - reasons.keys() - strays
        candidates = trained | ({255} & present - reasons.keys())
        unnamed = [code for code in candidates if 0 <= code < 255 or not evidence.name(code)]
        if (marker := no_label.marker(masks, unnamed)) is not None:
            reasons[marker] = "it stands apart from the class numbers"
    return reasons, strays


def _smoothed_ends(evidence: Evidence, values: Sequence[float]) -> tuple[int, int] | None:
    if len(values) < 3 or not (ends := smoothing.ends(evidence.regions().of(values))):
        return None
    smoothing.check_no_mask_vanishes(evidence.masks, *ends)
    return ends


def _are_objects(evidence: Evidence, values: Sequence[float]) -> bool:
    """Say whether the values number objects. Stop if they may as well mean something else."""
    masks, drawn = evidence.masks, [code for code in values if code]
    if len(drawn) < 2:
        return bool(evidence.separate)
    verdict = numbering.verdict(masks, drawn, evidence.regions())
    if all(formats.stem(Path(mask.name)).endswith(_CELLPOSE_ENDING) for mask in masks):
        verdict = "objects" if verdict == "either" else verdict
    if verdict == "objects":
        return True
    smoothing.check_unsmoothed(evidence.regions().of(values))
    if evidence.separate:
        if verdict == "classes" and numbering.in_pieces(evidence.regions().of(drawn)):
            raise ValueError(
                f"the values {listed(drawn)} are classes, since each marks many pieces of a mask; "
                "for --task objects, give each object a number of its own, or all one value"
            )
        return True
    if 0 not in values:
        return False
    if evidence.unlabelled_value is None and not evidence.name(0):
        no_label.check_not_scribbles(masks, drawn, evidence.regions)
    if verdict == "either":
        raise ValueError(
            f"the values {listed(drawn)} may be classes or may number the objects, since their "
            "regions look alike. If they are classes, name them in a dataset.json, as in "
            '{"labels": {"background": 0, "liver": 1, "spleen": 2}}; if they are objects, give '
            "--task objects"
        )
    return False


def _of_classes(evidence: Evidence, values: Sequence[float]) -> Legend:
    masks = evidence.masks
    if len(values) > MAX_CLASSES:
        worst = max(masks, key=lambda mask: len(mask.counts))
        raise too_many(f"the masks, such as {worst.name} of {worst.image}, have", len(values))
    if not values:
        raise ValueError("no pixel of any mask has a label")
    trained = totals(evidence.training).keys() & values
    for code in values:
        if code % 1 or code not in trained:
            mask = next(mask for mask in masks if code in mask.counts)
            if code % 1:
                raise ValueError(f"{mask.name} fills areas with {code:g}, which is no whole number")
            raise unknown_value(mask, code, trained)
    named = (code for code in values if evidence.name(code) == "background")
    background = next(named, 0 if 0 in values else None)
    codes = [int(code) for code in sorted(values, key=lambda code: code != background)]
    shown = {value: colour for mask in masks[::-1] for value, colour in mask.colours.items()}
    colours = [shown[code] for code in codes] if shown.keys() >= {*codes} else None
    return Legend(codes, background=background is not None, colours=colours)


def _told(legend: Legend, values: Sequence[float]) -> str:
    if legend.kind == "objects" and len(values) <= 2:
        return "each connected piece of a mask is one object"
    if legend.kind == "objects":
        use = "" if legend.separates else ", and train as one class"
        return f"mask values {listed({*values} - {0})} number objects{use}"
    if legend.kind == "smoothed":
        low, high = legend.codes
        return (
            f"mask values are {low} and {high}, with grey edges that are cut at "
            f"{(low + high) / 2:g}"
        )
    return f"mask values {listed(legend.codes)} are classes"


def _unlabelled_note(evidence: Evidence, code: float, reason: str) -> str:
    pixels = totals(evidence.masks)
    stored, percent = {code}, 100 * pixels[code] / pixels.total()
    if code == NOT_A_NUMBER:
        stored = {each for mask in evidence.masks for each in mask.no_data} or stored
    return (
        f"mask value {listed(stored)} means no label ({reason}): "
        f"{percent:.3g}% of the pixels are neither trained on nor scored"
    )


def _decided(evidence: Evidence) -> tuple[Legend, list[str]]:
    reasons, strays = _without_label(evidence)
    values = sorted(totals(evidence.masks).keys() - reasons.keys())
    main = [code for code in values if code not in strays]
    named = not evidence.separate and all(evidence.name(code) for code in main if code)
    if not named and (ends := _smoothed_ends(evidence, values)):
        legend = Legend(
            ends, "smoothed", background=ends[0] == 0, separates=bool(evidence.separate)
        )
    elif not named and _are_objects(evidence, main):
        legend = Legend((0, 1), "objects", 0 in values, separates=evidence.separate is not False)
    else:
        legend = _of_classes(evidence, main)
        for code in sorted(strays):
            home = next(mask for mask in evidence.masks if code in mask.counts)
            reasons[code] = f"a stray speck, in {home.name}"
    notes = [
        _told(legend, values),
        *(_unlabelled_note(evidence, *each) for each in reasons.items()),
    ]
    return replace(legend, unlabelled=[code for code in reasons if code != NOT_A_NUMBER]), notes


def decided(evidence: Evidence) -> tuple[Legend, list[str]]:
    """Return a new run's legend and its notes, or refuse masks that can be read in two ways."""
    legend, notes = _decided(evidence.without_no_data())
    no_background = legend.kind == "objects" and not legend.background
    if (no_background or len(legend.codes) < 2) and no_label.only_zero_is_marked(evidence.masks):
        legend, notes = _decided(evidence)
        note = "the masks' files call 0 no data, but it is the background: there is no other"
        return replace(legend, obeys_no_data=False), [*notes, note]
    if no_background:
        raise ValueError("the masks number their objects, but have no background of 0")
    return legend, notes


def adapted(legend: Legend, evidence: Evidence) -> Legend:
    """Return a trained model's legend for masks that may have been saved in another way."""
    if legend.obeys_no_data:
        evidence = evidence.without_no_data()
    masks = evidence.masks
    if legend.kind == "smoothed":
        smoothing.check_no_mask_vanishes(masks, *legend.codes)
    if not (unknown := {code for mask in masks for code in legend.unknown(mask)}):
        return legend
    values = sorted(totals(masks).keys() - {*legend.unlabelled, NOT_A_NUMBER})
    if _smoothed_ends(evidence, values) == tuple(legend.codes):
        return replace(legend, kind="smoothed")
    strays = no_label.strays(masks, values) & unknown
    return replace(legend, unlabelled=[*legend.unlabelled, *sorted(strays)])

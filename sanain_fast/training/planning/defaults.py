"""The rules for the defaults. They are asked in order, and the first value for a setting stands.

A rule gets the facts, and the settings that its other parameters name. So those are all that it
can depend on, and it cannot tell which of them came from flags.
"""

from collections.abc import Callable
from inspect import signature

import numpy as np

from sanain_fast.nn.frame.frame import REACH
from sanain_fast.runs.backbones import compact_backbone, fitting_backbone
from sanain_fast.runs.methods import method_named
from sanain_fast.runs.settings import Settings
from sanain_fast.training.planning.decisions import Choices, Decisions, all_of
from sanain_fast.training.planning.facts import Facts
from sanain_fast.training.planning.zoom import as_earlier, longer_epochs, to_match

WIDENED = ("compact", "unet")  # a rule may choose the width of the backbones that begin so
_MANY = 20_000  # training samples, which earn a wider model
_FEW_A_CLASS = 100


def _frame(facts: Facts, frame: str) -> Choices:
    if frame != "none":
        yield "method", "sanain", "it has the frame"
        yield "frame_reach", REACH[facts.axes], "that keeps most objects whole"


def _grid(facts: Facts, framed: bool, frame_reach: float | None) -> Choices:
    if framed:
        side = facts.objects.side(frame_reach or REACH[facts.axes])  # --init may give none
        yield "frame_side", side, "the grid keeps half of a large object's detail"


def _in_a_frame(facts: Facts, framed: bool, frame_side: int) -> Choices:
    if not framed:
        return
    grid = (1, *[frame_side] * facts.axes)
    yield "backbone", compact_backbone(grid), "it fits the frame's grid"
    yield from all_of({"crop": 1.0, "fill": "zeros"}, "a frame shows one whole object")
    if facts.axes == 2:
        yield "copies", 3, "the copies cover the turns that are left in the frame"
    yield "copies", 1, "in 3D, turned copies would come six at a time"
    table = {"scaling": "uniaxial", "init_range": 1.2, "fixed_range": True}
    yield from all_of(table, "training also covers some stretch that is left in the frame")


def _network(facts: Facts) -> Choices:
    yield "backbone", compact_backbone(facts.shape, facts.task.dense), "it fits the input"


def _fixed_network(facts: Facts, freeze: bool, backbone: str) -> Choices:
    if freeze:
        table = {"epochs": 15, "learning_rate": 1e-2, "augment": 0.0, "crop": 1.0}
        yield from all_of(table, "one layer learns, from features that are computed once")
    if backbone == "net-k":
        yield from all_of({"pose": None, "crop": 1.0}, "net-k has no pose, and takes one size")


def _task(facts: Facts) -> Choices:
    if not facts.task.rescales:
        yield "method", "backbone", "a stretch would change a count or a size"
    if facts.task.dense:
        batch = 8 if facts.axes == 2 else 2
        epochs = int(np.clip(3_000 * batch // (facts.task.draws * facts.samples), 10, 100))
        yield "method", "backbone", "copies would multiply the cost of every mask"
        yield "batch_size", batch, "a patch holds many targets"
        yield "epochs", epochs, "to take 3,000 steps, in 10 to 100 epochs"


def _length(facts: Facts, pretrained: bool) -> Choices:
    epochs = int(np.clip(60_000 // facts.samples, 15, 60))
    if pretrained:
        yield "method", "backbone", "a pretrained network's turns make a prediction costly already"
        yield "epochs", epochs // 4, "a pretrained network needs a quarter of the usual number"
    yield "epochs", epochs, "to see 60,000 samples, in 15 to 60 epochs"


def _width(facts: Facts, backbone: str, framed: bool) -> Choices:
    if facts.task.dense or not backbone.startswith(WIDENED):
        return
    if facts.new_flat_scenes and not framed:
        table = {"group": "C4", "width": 3.0 if facts.samples >= _MANY else 2.0}
        yield from all_of(table, "a scene's texture has more use for fields than for turns by 45°")
    if facts.samples >= _MANY:
        yield "width", 2.0, "there are many samples"


def _fill(facts: Facts) -> Choices:
    if facts.on_empty_ground:
        yield "fill", "zeros", "the samples lie on an empty background"
    yield "fill", "reflect", "zeros would be bars that no test sample has"


def _augmentation(facts: Facts, pretrained: bool) -> Choices:
    if facts.upright:
        yield "pose", "learned", "such data has a top"
    yield "pose", "any", "the samples may lie at any angle"
    yield "augment", 1.0, "samples that never change are learned by heart"
    if facts.scenes:
        share = 0.625 if facts.new_flat_scenes and not pretrained else 0.75
        yield "crop", share, "a part of a scene is cheaper to train on"


def _against_stretch(facts: Facts, pretrained: bool, augment: float) -> str | None:
    if facts.new_flat_scenes and not pretrained:
        return "a stretch along one axis does not help on scenes"
    if facts.earlier and facts.earlier.unstretched:
        return "the run of --init has no stretch"
    if facts.earlier and not facts.task.rescales:
        return "a stretch would change a count or a size"
    if not augment and facts.told_by_place_or_size:
        return "a stretch would hide the size or place that tells the class"
    return None


def _copies(facts: Facts, method: str, pretrained: bool, augment: float) -> Choices:
    if method == "sanain" and (reason := _against_stretch(facts, pretrained, augment)):
        yield "copies", 1, reason
    yield "copies", facts.axes, "each axis gets a copy that is stretched along it"
    yield "train_copies", 1, "a step then costs what the backbone's does"
    yield "range_weight", 0.03, "the paper's weight widens the range too fast"


def _stretch(facts: Facts, copies: int, pretrained: bool, augment: float) -> Choices:
    if copies % facts.axes == 0:
        yield "scaling", "crossed", "each axis gets a copy that is stretched along it"
    if copies == 1 and (reason := _against_stretch(facts, pretrained, augment)):
        yield "init_range", 1.0, reason


def _range(facts: Facts, init_range: float) -> Choices:
    if init_range == 1:
        yield "fixed_range", True, "a range that starts at nothing cannot grow"


def _classes(facts: Facts, per_class: int) -> Choices:
    if facts.classifies:
        yield "label_smoothing", 0.1, "it keeps a classifier from growing too sure"
    if facts.imbalanced and not per_class:
        yield "balance", 0.5, "a class is over three times rarer than the commonest"


def _erasing(facts: Facts, framed: bool, augment: float) -> Choices:
    if framed and augment and facts.samples <= _FEW_A_CLASS * len(facts.task.names):
        yield "erase", 0.5, "in their frames, so few objects are soon learned by heart"


def _guesses(facts: Facts, unlabelled: str | None, augment: float) -> Choices:
    if unlabelled and augment:
        yield "erase", 0.3, "a wrong guess must not be easy to learn by heart"
    if unlabelled:
        yield "prefer_later", True, "the guesses go on improving, by less than few labels can show"


def _optimiser(facts: Facts, optimizer: str, pretrained: bool, framed: bool) -> Choices:
    if optimizer != "adamw":
        return
    if pretrained or facts.earlier:
        yield "learning_rate", 5e-4 if pretrained else 3e-3, "more would undo what the weights know"
    elif facts.new_flat_scenes and not framed:
        decay = round(float(np.clip(300 / facts.samples, 0.05, 0.3)), 3)  # forgets in ten epochs
        yield "weight_decay", decay, "the fewer the scenes, the sooner they are learned by heart"
    yield from all_of({"learning_rate": 1e-2, "weight_decay": 0.05}, "usual for AdamW")


def _as_published(facts: Facts, method: str, augment: float, crop: float) -> Choices:
    yield from all_of(method_named(method).defaults, "usual for the method")
    yield from all_of(facts.data.defaults, "usual for the data set")
    backbone = fitting_backbone(facts.shape, facts.samples, facts.task.dense)
    yield "backbone", backbone, "of the paper's backbones, it fits the data best"
    if augment or crop < 1:
        yield from _fill(facts)


Rule = Callable[..., Choices]
RULES: tuple[Rule, ...] = (
    *(_frame, _grid, _in_a_frame),
    *(_network, _fixed_network, _task, as_earlier, to_match, longer_epochs),
    *(_length, _width, _augmentation, _fill),
    *(_copies, _stretch, _range, _classes, _erasing, _guesses, _optimiser),
)


def is_tuned(settings: Settings) -> bool:
    """Say whether `RULES` apply. A recipe, and a baseline of the paper, stay as published."""
    return method_named(settings.method).tuned and settings.recipe is None


def depends_on(rule: Rule) -> list[str]:
    return list(signature(rule).parameters)[1:]


def complete(decisions: Decisions, facts: Facts) -> None:
    for rule in RULES if is_tuned(decisions.settings) else [_as_published]:
        settings = decisions.settings
        decisions.take(rule(facts, *(getattr(settings, name) for name in depends_on(rule))))

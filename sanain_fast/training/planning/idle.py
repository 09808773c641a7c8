"""The settings that the rest of a run's settings leave without effect."""

from collections.abc import Collection, Iterator
from dataclasses import fields

from sanain_fast.runs.methods import method_named
from sanain_fast.runs.settings import COLUMNS, MethodSettings, Settings
from sanain_fast.tasks.task import task_named


def _causes(settings: Settings) -> Iterator[tuple[Collection[str], str]]:
    """Yield the names of idle settings, with that of the setting whose value makes them so."""
    method, task = method_named(settings.method), task_named(settings.task)
    yield {each.name for each in fields(MethodSettings)} - {"method", *method.uses}, "method"
    if settings.data.startswith(("npz:", "npz-images:", "npz-volumes:")):
        yield {*COLUMNS} - {"group_column"}, "data"
    elif settings.data.startswith("folder"):
        yield COLUMNS, "data"
    elif not settings.data.startswith("table:"):  # the papers' data sets
        yield [*COLUMNS, "read_as", "no_data", "standardise_each", "resize"], "data"
    yield ["resize"] if task.dense else ["patch", "unlabelled_value"], "task"
    if task.targets in ("numbers", "mask"):
        yield ["label_smoothing", "balance"], "task"
    if task.targets != "class":
        yield ["prefer_later"], "task"
    if settings.balance:  # the AUC then chooses the epoch
        yield ["prefer_later"], "balance"
    if not settings.sensitivity:
        yield ["positive"], "sensitivity"
    if settings.freeze:
        yield ["minutes", "augment", "crop", "erase", "max_shift", "sync_norm"], "freeze"
    if settings.frame == "none":
        yield ["frame_share", "frame_side", "frame_reach", "frame_head"], "frame"
    if settings.frame == "size":
        yield ["frame_share"], "frame"
    if settings.framed:
        yield ["crop", "max_shift", "zoom"], "frame"
    if settings.unstretched and settings.framed:  # its copies still differ, by their turns
        yield ["scaling", "range_weight"], "init_range"
    elif settings.unstretched:
        yield ["scaling", "train_copies", "range_weight", "variance_weight"], "init_range"
    if settings.fixed_range:
        yield ["range_weight"], "fixed_range"
    if settings.copies == 1:
        yield ["variance_weight"], "copies"
    if settings.train_copies == 1 and "train_copies" in method.uses:
        yield ["variance_weight"], "train_copies"
    if settings.per_class:
        yield ["balance"], "per_class"
    if settings.backbone == "net-k" or settings.pretrained:
        yield ["group", "width"], "backbone"
    if settings.backbone != "net-k":
        yield ["depth", "kernel_size", "filters", "max_pool"], "backbone"
    if not settings.augment and (settings.backbone == "net-k" or not method.tuned):
        yield ["pose"], "augment"
    if not settings.augment and settings.method not in ("sanain", "stretched-conv"):
        yield ["fill"], "augment"
    if settings.burn_in >= settings.epochs:
        yield ["tune_samples"], "burn_in"
    if settings.fusion is None:
        yield ["spectrum"], "fusion"
    if settings.schedule != "step":
        yield ["decay_every", "decay_at", "decay_factor"], "schedule"
    if not (settings.decay_every or settings.decay_at):
        yield ["decay_factor"], "decay_every"


def idle(settings: Settings) -> dict[str, str]:
    """Map each setting that does nothing to the first setting that makes it so."""
    return {name: cause for names, cause in reversed([*_causes(settings)]) for name in names}

"""The flags that the rest of a run's settings leave without effect."""

from collections.abc import Collection, Iterator
from dataclasses import fields

from sanain_fast.runs.methods import method_named
from sanain_fast.runs.settings import COLUMNS, MethodSettings, Settings, flag
from sanain_fast.tasks.task import task_named


def _causes(settings: Settings, processes: int) -> Iterator[tuple[Collection[str], str]]:
    """Yield names of settings, with the reason why they do nothing."""
    method, uses = settings.method, method_named(settings.method).uses
    unused = {setting.name for setting in fields(MethodSettings)} - {"method", *uses}
    yield unused, f"with --method {method}"
    if settings.data.startswith(("npz:", "npz-images:", "npz-volumes:")):
        yield {*COLUMNS} - {"group_column"}, "without a table as --data"
    elif not settings.data.startswith("table:"):
        yield COLUMNS, "without a table as --data"
    if not settings.data.startswith(("table:", "folder", "npz:", "npz-images:", "npz-volumes:")):
        yield ["read_as", "no_data", "standardise_each", "resize"], "on the papers' data sets"
    task = task_named(settings.task)
    if task.dense:
        yield ["resize"], "with --task segment"
    else:
        yield ["patch", "unlabelled_value"], "without --task segment"
    if task.targets in ("numbers", "mask"):
        yield ["label_smoothing", "balance"], f"with --task {settings.task}"
    if settings.freeze:
        yield ["minutes", "augment", "crop", "max_shift", "sync_norm"], "with --freeze"
    if settings.fixed_range:
        yield ["range_weight"], "with --fixed-range"
    for name in ("copies", "train_copies"):
        if getattr(settings, name) == 1:
            yield ["variance_weight"], f"with {flag(name)} 1"
    if settings.per_class:
        yield ["balance"], "with --per-class"
    if settings.backbone == "net-k" or settings.pretrained:
        yield ["group", "width"], f"with --backbone {settings.backbone}"
    if not settings.augment and (settings.backbone == "net-k" or not method_named(method).tuned):
        yield ["pose"], "on a plain CNN without --augment"
    if not (settings.augment or method == "sanain"):
        yield ["fill"], "without --augment or --method sanain"
    if settings.burn_in >= settings.epochs:
        yield ["tune_samples"], f"while --burn-in {settings.burn_in} covers every epoch"
    if settings.backbone != "net-k":
        yield ["depth", "kernel_size", "filters", "max_pool"], "without --backbone net-k"
    if settings.fusion is None:
        yield ["spectrum"], "without --fusion"
    if settings.schedule != "step":
        yield ["decay_every", "decay_at", "decay_factor"], "without --schedule step"
    if not (settings.decay_every or settings.decay_at):
        yield ["decay_factor"], "without --decay-every or --decay-at"
    if processes == 1:
        yield ["sync_norm"], "in a single process"


def idle_flags(settings: Settings, given: Collection[str], processes: int) -> list[str]:
    """Return a warning for each of the `given` settings that does nothing."""
    warnings: dict[str, str] = {}
    for names, cause in _causes(settings, processes):
        for name in given:
            if name in names:
                warnings.setdefault(name, f"{flag(name)} has no effect {cause}")
    return list(warnings.values())

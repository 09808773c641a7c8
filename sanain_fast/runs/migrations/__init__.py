"""All that serves an older format of the run folder.

A stored run keeps its way of reading files, cutting splits and scoring. The rest of the package
knows no formats: it is handed a `Reading`, a `Task` or `Hints` that behave as that run's did.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sanain_fast.data.dataset import Hints
from sanain_fast.data.io.reading import Reading
from sanain_fast.data.preprocess.preprocessing import Preprocessing
from sanain_fast.runs.migrations.displayed import DisplayedReading
from sanain_fast.runs.migrations.old_masks import OldSegment
from sanain_fast.tasks.task import Task, task_named


def preprocessing(stored: Mapping[str, Any]) -> Preprocessing:
    """Formats 1 and 2 stored no reading, and took the values that a viewer shows."""
    options = dict(stored.get("reading", {"displayed": True}))
    kind = DisplayedReading if options.pop("displayed", False) else Reading
    return Preprocessing.stored(stored, kind(**options))


def task(name: str, classes: tuple[str, ...], facts: Mapping[str, Any]) -> Task:
    """In format 2 a legend had no kind, and a regression's numbers no floor at 0."""
    if name == "segment" and "legend" in facts and "kind" not in facts["legend"]:
        return OldSegment(classes, facts)
    if name == "regress":
        facts = {"signed": [True] * len(classes), **facts}
    return task_named(name)(classes, facts)


def hints(present: Hints, read: Preprocessing) -> Hints:
    """Formats 1 and 2 guarded no splits. Format 1, known by its lack of statistics, is `plain`."""
    return replace(
        present,
        guards_splits=not isinstance(read.reading, DisplayedReading),
        plain=read.statistics is None and not present.unseen,
    )


def calibration(metrics: Path) -> dict[str, Any]:
    """Format 2 kept its calibration only in the metrics."""
    if not metrics.exists():
        return {}
    try:
        return dict(json.loads(metrics.read_bytes()).get("calibration", {}))
    except (ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"{metrics}: the file is damaged: {error}") from error

"""What `predict` does with a model that answers once for each sample."""

import io
from collections.abc import Callable, Iterator

import numpy as np

from sanain_fast.cli import _options
from sanain_fast.data.sources.unlabelled import Inputs
from sanain_fast.runs import poses
from sanain_fast.runs.outputs import Output
from sanain_fast.runs.predicting import Predictor, Wanted


def _cell(value: float | str) -> str:
    """Ten digits place an object on a map. An empty sample's numbers are left out."""
    return value if isinstance(value, str) else f"{value:.10g}".replace("nan", "")


def rows(
    predict: Predictor,
    inputs: Inputs,
    wanted: Wanted,
    batch_size: int,
    text: Callable[[str], str],
    embeddings: Output | None,
) -> Iterator[list[str]]:
    """Yield the table, and then write the embeddings of its rows."""
    task, embedded = predict.config.task, []
    found = predict.rows(inputs, wanted, batch_size, lambda line: _options.remark([], [line]))
    framed = wanted.pose and predict.config.settings.framed
    yield [
        "path",
        *map(text, task.columns),
        *(name for name in ("variance", "pose") if getattr(wanted, name)),
        *(poses.COLUMNS[len(inputs.read.size)] if framed else ()),
        *(f"p_{name}" for name in task.names if wanted.probabilities),
    ]
    for said in found:
        (cells,) = task.rows(said._outputs[None], text)
        if said.variance is not None:
            cells.append(f"{said.variance:.6g}")
        if said.pose is not None:
            cells.append(said.pose)
        if said.frame is not None:
            cells += map(_cell, said.frame.values())
        if said.embedding is not None:
            embedded.append(said.embedding)
        yield [text(said.path), *cells, *(f"{p:.4f}" for p in (said.probabilities or {}).values())]
    if embeddings and embedded:
        np.save(file := io.BytesIO(), np.stack(embedded))
        embeddings.write(file.getvalue())

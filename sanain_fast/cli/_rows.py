"""What `predict` does with a model that answers once for each sample."""

import argparse
import io
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import islice

import numpy as np
import torch
from torch import nn

from sanain_fast.cli import _options
from sanain_fast.data.sources.unlabelled import Inputs
from sanain_fast.evaluation.embeddings import EmbeddingReader
from sanain_fast.evaluation.pose import PoseReader
from sanain_fast.evaluation.scores import with_variance
from sanain_fast.nn import SANAIN
from sanain_fast.runs import calibration, migrations, run_folder
from sanain_fast.runs.outputs import Output
from sanain_fast.runs.run_folder import Config


def rows(
    args: argparse.Namespace,
    config: Config,
    model: nn.Module,
    inputs: Inputs,
    text: Callable[[str], str],
    embeddings: Output | None,
) -> Iterator[list[str]]:
    """Yield the table, and then write the embeddings of its rows."""
    device = _options.device(args)
    task, size = config.task, _options.batch_size(args, config.settings)
    if args.variance and not isinstance(model, SANAIN):
        raise ValueError(f"{args.run}: --variance needs a run with --method sanain")
    if args.variance and config.settings.copies == 1:
        _options.remark([], [f"{args.run} has one copy, so its variance is 0; train more --copies"])
    reader = PoseReader(model, task.outputs) if args.pose else None
    embedder, embedded = EmbeddingReader(model) if embeddings else None, []
    to_apply = {}
    if args.probabilities and not calibration.of(model):  # as in a run of format 1 or 2
        task.probabilities(torch.zeros(1, task.outputs))  # a task that has none says so
        if not (to_apply := migrations.calibration(args.run / run_folder.METRICS)):
            _options.remark([], [f"{args.run} has no calibration; train --resume would add it"])
    yield [
        "path",
        *map(text, task.columns),
        *(name for name in ("variance", "pose") if getattr(args, name)),
        *(f"p_{name}" for name in task.names if args.probabilities),
    ]
    samples = iter(inputs)
    while batch := list(islice(samples, size)):
        names, tensors = zip(*batch, strict=True)
        x = torch.stack(tensors).to(device)
        with ExitStack() as stack:
            for watching in [each.watching for each in (reader, embedder) if each]:
                stack.enter_context(watching())
            outputs, variances = with_variance(model, x) if args.variance else (model(x), None)
        poses = reader.poses(outputs) if reader else []
        chances = outputs[:, :0]
        if args.probabilities:
            chances = task.probabilities(calibration.applied(to_apply, outputs))
        finite = outputs.flatten(1).isfinite().all(1).tolist()
        if embedder and any(finite):
            embedded.append(embedder.embeddings(len(x)).cpu()[finite])
        for index, cells in enumerate(task.rows(outputs, text)):
            if not finite[index]:
                inputs.report(ValueError(f"{names[index]}: the model's output is NaN or infinite"))
                continue
            more = [] if variances is None else [f"{variances[index]:.6g}"]
            more += [*poses[index : index + 1], *(f"{p:.4f}" for p in chances[index].tolist())]
            yield [text(names[index]), *cells, *more]
    if embeddings and embedded:
        np.save(file := io.BytesIO(), torch.cat(embedded).numpy())
        embeddings.write(file.getvalue())

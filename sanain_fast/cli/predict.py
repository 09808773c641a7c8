"""Apply a run's model to files, and print CSV.

A classifier gives the columns path,label,confidence, and a regression path,value. A segmenter
writes a mask for each file into the folder --out.
"""

import argparse
import csv
import io
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from sanain_fast.cli import _options

if TYPE_CHECKING:
    from torch import Tensor, nn

    from sanain_fast.runs.run_folder import Config

# What a spreadsheet would run, or turn into a number, a date or a truth value that reads otherwise.
_NOT_TEXT = re.compile(
    r"[\t\r\n]|\s*[=+\-@]|(?!(0|[1-9]\d{0,10})\Z)\.?\d[\d\s.,:/%e+\-]*\Z|(true|false)\Z"
    r"|(jan|feb|mar|march|apr|may|jun|jul|aug|sept?|oct|nov|dec)[ \-]?\d+\Z",
    re.IGNORECASE,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_run(parser)
    parser.add_argument(
        "paths",
        nargs="+",
        type=Path,
        metavar="PATH",
        help="an image, volume, mesh, array or folder",
    )
    parser.add_argument(
        "--variance",
        action="store_true",
        help="add the outputs' variance over SANAIN's copies; beside a mask, write it as a map",
    )
    parser.add_argument(
        "--probabilities", action="store_true", help="add each class's calibrated probability"
    )
    parser.add_argument(
        "--pose", action="store_true", help="add the turn of each sample from its class's own pose"
    )
    parser.add_argument(
        "--embeddings",
        type=Path,
        metavar="FILE",
        help="write each sample's invariant features to this .npy, in the order of the rows",
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="PATH",
        help="a .csv to write, marked as UTF-8 for spreadsheets; or the folder for masks",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace masks that are there")
    parser.add_argument(
        "--raw", action="store_true", help="put no ' before names such as =A1 and 007"
    )
    _options.add_batch_size(parser)
    _options.add_device(parser)


def _as_text(name: str) -> str:
    return "'" + name if _NOT_TEXT.match(name) else name


def _rows(
    args: argparse.Namespace,
    config: "Config",
    model: "nn.Module",
    inputs: Iterator[tuple[str, "Tensor"]],
    report: Callable[[Exception], None],
) -> Iterator[list[str]]:
    import numpy as np
    import torch

    from sanain_fast.evaluation.embeddings import EmbeddingReader
    from sanain_fast.evaluation.pose import PoseReader
    from sanain_fast.evaluation.scores import with_variance
    from sanain_fast.nn import SANAIN
    from sanain_fast.runs import run_folder, storage

    device = _options.device(args)
    task, size = config.task, _options.batch_size(args, config.settings)
    if args.variance and not isinstance(model, SANAIN):
        raise ValueError(f"{args.run}: --variance needs a run with --method sanain")
    if args.variance and config.settings.copies == 1:
        _options.remark([], [f"{args.run} has one copy, so its variance is 0; train more --copies"])
    reader = PoseReader(model, task.outputs) if args.pose else None
    embedder, embedded = EmbeddingReader(model) if args.embeddings else None, []
    text = str if args.raw else _as_text
    calibration = run_folder.read_calibration(args.run) if args.probabilities else {}
    if args.probabilities and not calibration:
        task.probabilities(torch.zeros(1, task.outputs), {})  # a task that has none says so
        _options.remark([], [f"{args.run} has no calibration yet; train --resume would add it"])
    added = ["variance"] * args.variance + ["pose"] * args.pose
    yield [
        "path",
        *map(text, task.columns),
        *added,
        *(f"p_{name}" for name in task.names if args.probabilities),
    ]
    while batch := list(islice(inputs, size)):
        names, tensors = zip(*batch, strict=True)
        x = torch.stack(tensors).to(device)
        with ExitStack() as stack:
            for watching in [each.watching for each in (reader, embedder) if each]:
                stack.enter_context(watching())
            outputs, variances = with_variance(model, x) if args.variance else (model(x), None)
        poses = reader.poses(outputs) if reader else []
        chances = task.probabilities(outputs, calibration) if args.probabilities else outputs[:, :0]
        finite = outputs.flatten(1).isfinite().all(1).tolist()
        if embedder:
            embedded.append(embedder.embeddings(len(x)).cpu()[finite])
        for index, cells in enumerate(task.rows(outputs, text)):
            if not finite[index]:
                report(ValueError(f"{names[index]}: the model's output is NaN or infinite"))
                continue
            more = [] if variances is None else [f"{variances[index]:.6g}"]
            more += [*poses[index : index + 1], *(f"{p:.4f}" for p in chances[index].tolist())]
            yield [text(names[index]), *cells, *more]
    if embedder:
        with storage.replacing(args.embeddings, ".npy") as partial:
            np.save(partial, torch.cat(embedded or [torch.empty(0, 0)]).numpy())


def run(args: argparse.Namespace) -> int:
    from sanain_fast.cli import _masks
    from sanain_fast.data.unlabelled import Inputs
    from sanain_fast.runs import run_folder, storage

    config = run_folder.read_config(args.run)
    csv_path = None if config.task.dense else args.out
    if csv_path and csv_path.suffix.lower() != ".csv":
        raise ValueError(f"--out {args.out}: the name must end in .csv")
    if args.embeddings and args.embeddings.suffix != ".npy":
        raise ValueError(f"--embeddings {args.embeddings}: the name must end in .npy")
    if args.embeddings and args.embeddings.resolve() in map(Path.resolve, args.paths):
        raise ValueError(f"--embeddings {args.embeddings} is one of the inputs")
    model = run_folder.load(args.run, _options.device(args)).requires_grad_(False)
    faults = []

    def report(error: Exception) -> None:
        faults.append(error)
        _options.complain(error)

    inputs = Inputs(args.paths, config.preprocessing, report)
    if config.task.dense:
        rows = _masks.rows(args, config, model, inputs, str if args.raw else _as_text)
    else:
        rows = _rows(args, config, model, iter(inputs), report)
    table = io.StringIO()
    csv.writer(table if csv_path else sys.stdout, lineterminator="\n").writerows(rows)
    if csv_path:
        storage.write(csv_path, table.getvalue().encode("utf-8-sig", "backslashreplace"))
    _options.remark(inputs.notes(), inputs.warnings())
    return 1 if faults else 0

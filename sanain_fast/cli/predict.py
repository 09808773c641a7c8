"""Apply a run's model to files, and print CSV.

A classifier gives the columns path,label,confidence, and a regression path,value. A segmenter
writes a mask for each file into the folder --out, and with --task objects a table and outlines too.
"""

import argparse
import csv
import io
import sys
from pathlib import Path

from sanain_fast.cli import _options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_run(parser)
    parser.add_argument(
        "paths",
        nargs="+",
        type=Path,
        metavar="PATH",
        help="an image, volume, mesh, array or folder, or a table that lists such files",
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
        "--pose",
        action="store_true",
        help="add the turn of each sample from its class's own pose and, with a frame, its "
        "object's centre, size, elongation and angle",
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
    _options.add_overwrite(parser)
    parser.add_argument(
        "--path-column",
        metavar="NAME",
        help="a table's column for the path (default: the run's, or path)",
    )
    parser.add_argument(
        "--raw", action="store_true", help="put no ' before names such as =A1 and 007"
    )
    _options.add_batch_size(parser)
    _options.add_device(parser)


def _is_among(path: Path, others: list[Path]) -> bool:
    return path.exists() and any(other.exists() and other.samefile(path) for other in others)


def run(args: argparse.Namespace) -> int:
    from sanain_fast.cli import _masks, _rows
    from sanain_fast.runs import run_folder
    from sanain_fast.runs.outputs import Output
    from sanain_fast.runs.predicting import Predictor, Wanted, inputs_for
    from sanain_fast.runs.tables import as_text

    config = run_folder.read_config(args.run)
    wanted = Wanted(args.probabilities, args.variance, args.pose, bool(args.embeddings))
    faults = []

    def report(error: Exception) -> None:
        faults.append(error)
        _options.complain(error)

    inputs = inputs_for(config, args.paths, report, args.path_column)
    trained_on = Path(config.settings.data.partition(":")[2])

    def output(flag: str, path: Path | None, suffix: str) -> Output | None:
        if path is None or config.task.dense:
            return None
        if path.suffix.lower() != suffix:
            raise ValueError(f"{flag} {path}: the name must end in {suffix}")
        if _is_among(path, [*args.paths, *inputs.paths]):
            raise ValueError(f"{flag} {path} is one of the inputs; give another name")
        if _is_among(path, [trained_on]):
            raise ValueError(f"{flag} {path} holds the run's own labels; give another name")
        return Output(path, args.overwrite)

    table = output("--out", args.out, ".csv")
    embeddings = output("--embeddings", args.embeddings, ".npy")
    predict: Predictor = vars(run_folder.load(args.run, _options.device(args)))["predict"]
    text = str if args.raw else as_text
    if config.task.dense:
        predict.check_for_masks(wanted)
        args.paths = list(inputs.paths)
        rows = _masks.rows(args, predict, inputs, text)
    else:
        rows = _rows.rows(predict, inputs, wanted, args.batch_size, text, embeddings)
    if table is None:
        csv.writer(sys.stdout, lineterminator="\n").writerows(rows)
    elif len(found := list(rows)) > 1:  # more than the header
        csv.writer(file := io.StringIO(), lineterminator="\n").writerows(found)
        table.write(file.getvalue().encode("utf-8-sig", "backslashreplace"))
    _options.remark(inputs.notes(), inputs.warnings())
    return 1 if faults else 0

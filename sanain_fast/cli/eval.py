"""Score a run's model on its own test split or on other labelled data, and print JSON."""

import argparse
import json
from dataclasses import replace

from sanain_fast.cli import _options
from sanain_fast.runs.settings import COLUMNS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_run(parser)
    parser.add_argument("--data", metavar="SOURCE", help="as for train (default: the run's own)")
    parser.add_argument(
        "--split",
        choices=("train", "val", "test"),
        default="test",
        help="other data that has no splits is scored whole (default: test)",
    )
    _options.add_batch_size(parser)
    _options.add_device(parser)
    _options.add_settings(parser, COLUMNS)


def run(args: argparse.Namespace) -> int:
    from sanain_fast.data.preprocess import remarks
    from sanain_fast.evaluation.scores import contests, details, scores
    from sanain_fast.runs import run_folder

    device = _options.device(args)
    config, model = run_folder.read_config(args.run), run_folder.load(args.run, device)
    columns = {name: getattr(args, name) for name in COLUMNS if getattr(args, name)}
    config = replace(config, settings=replace(config.settings, **columns))
    split, notes = config.split(args.split, args.data)
    tally = remarks.tally(split, config.preprocessing)
    _options.remark([*notes, *tally.notes()], tally.warnings())
    task = config.task
    kept = task.assess(model, split, _options.batch_size(args, config.settings), device)
    result = {
        **scores(task, kept, split, args.split),
        "samples": len(split),
        **details(task, kept, split),
        **contests(kept, split),
    }
    print(json.dumps(result, indent=2))
    return 0

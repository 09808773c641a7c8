"""Train Net-K with and without spectrum fusion on centred digits, and test it on shifted ones.

The defaults are the paper's, those of `train --recipe spectrum`. After a stop, run it again.
"""

import argparse
from pathlib import Path

from sanain_fast.cli import _options
from sanain_fast.papers.recipes import RECIPES

_SETTINGS = (
    "data",
    "max_shift",
    "seed",
    "spectrum",
    "filters",
    "max_pool",
    "epochs",
    "batch_size",
    "micro_batch",
    "learning_rate",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="DIR",
        help="for tables.md, sweeps.png and results.json",
    )
    for name, default in (("--depths", "1 to 17"), ("--kernel-sizes", "3 to 37")):
        text = f"the points of its sweep, or none to skip it (default: {default})"
        parser.add_argument(name, type=_options.at_least(1), nargs="*", metavar="N", help=text)
    _options.add_overwrite(parser)
    parser.add_argument("--no-sanain", action="store_true", help="leave out SANAIN's rows")
    _options.add_device(parser)
    _options.add_settings(parser, _SETTINGS, RECIPES["spectrum"])


def run(args: argparse.Namespace) -> int:
    given = _options.settings(args)

    from sanain_fast.papers import shift_study

    device = _options.device(args)
    sweeps = args.depths, args.kernel_sizes
    shift_study.run(given, args.out, device, *sweeps, not args.no_sanain, args.overwrite)
    return 0

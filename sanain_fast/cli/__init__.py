"""The command `sanain-fast`.

Each subcommand is a module here with `add_arguments(parser)` and `run(args) -> int`. It imports
torch only inside `run`, so that `--help` answers at once. For a fault that the user can mend it
raises ValueError or OSError, whose message is printed without a traceback.
"""

import argparse
import io
import os
import re
import sys
from collections.abc import Sequence
from importlib import import_module

from sanain_fast import __version__
from sanain_fast.cli import _options
from sanain_fast.runs.settings import flag

__all__ = ["main"]

_COMMANDS = {
    "train": "train a model and write a run folder",
    "eval": "score a run's model on labelled data",
    "predict": "label, measure or segment files, and print CSV",
    "invariance": "measure how invariant a run's model is, with a table and a plot",
    "shifts": "make the spectrum-fusion paper's tables and plots of error against shift",
    "export": "write a run's model as a torch.export program and as ONNX",
    "doctor": "show versions, devices and backends, and check the kernels",
}
# torch has a class for this on a GPU alone.
_NO_MEMORY = re.compile(
    "out of memory|not enough memory|can(no|')t allocate memory|bad_alloc", re.I
)
_MEMORY_FLAGS = ("batch_size", "micro_batch", "size")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sanain-fast",
        description="Train and use affine-invariant classifiers, regressors and segmenters.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in _COMMANDS.items():
        module = import_module(f"{__name__}.{name}")
        # An abbreviation that works today would break when a flag is added.
        command = commands.add_parser(
            name, help=summary, description=module.__doc__, allow_abbrev=False
        )
        module.add_arguments(command)
        command.set_defaults(handler=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit status."""
    args = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # no file name is unprintable
    try:
        return args.handler(args)
    except BrokenPipeError:  # as in `predict | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, OSError, FloatingPointError) as error:
        _options.complain(error)
        return 1
    except (MemoryError, RuntimeError) as error:
        if not (isinstance(error, MemoryError) or _NO_MEMORY.search(str(error))):
            raise
        flags = " or ".join(flag(name) for name in _MEMORY_FLAGS if name in args)
        advice = f"; try a lower {flags}" if flags else ""
        _options.complain(MemoryError(f"out of memory{advice}"))
        return 1
    except KeyboardInterrupt:
        print("sanain-fast: interrupted", file=sys.stderr)
        return 130

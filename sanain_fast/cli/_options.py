"""Arguments and messages that several subcommands share."""

import argparse
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sanain_fast.papers.recipes import RECIPES
from sanain_fast.runs.settings import FROM_DATA, GROUPS, Settings, flag

if TYPE_CHECKING:
    import torch


def complain(error: Exception) -> None:
    message = str(error)
    if isinstance(error, OSError) and error.filename:
        message = f"{error.filename}: {error.strerror}"
    print(f"sanain-fast: error: {message}", file=sys.stderr)


def remark(notes: Iterable[str], warnings: Iterable[str]) -> None:
    for line in (*notes, *(f"sanain-fast: warning: {warning}" for warning in warnings)):
        print(line, file=sys.stderr)


def at_least(least: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}, got {text}")
        return int(text)

    return integer


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="DIR", help="a folder written by train")


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace files that are there")


def add_batch_size(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--batch-size",
        type=at_least(1),
        default=32,
        metavar="N",
        help="the most samples at once; a run's --micro-batch lowers it (default: 32)",
    )


def batch_size(args: argparse.Namespace, run: Settings) -> int:
    return min(args.batch_size, run.micro_batch or args.batch_size)


def add_settings(
    parser: argparse.ArgumentParser,
    only: Collection[str] | None = None,
    defaults: Mapping[str, Any] | None = None,
) -> None:
    """Add flags for the fields of `Settings`. `defaults` are for the help alone."""
    for title, kind in GROUPS.items():
        group = parser.add_argument_group(title)  # the help leaves out an empty one
        for setting in fields(kind):
            if only is not None and setting.name not in only:
                continue
            options = dict(setting.metadata["argparse"])
            if setting.name == "recipe":
                options["choices"] = RECIPES
            default = (defaults or {}).get(setting.name, setting.default)
            if defaults is None and setting.name in FROM_DATA:
                options["help"] += " (default: chosen from the data)"
            elif default not in (None, ()) and default is not False:
                options["help"] += f" (default: {default})"
            group.add_argument(flag(setting.name), default=None, **options)


def settings(args: argparse.Namespace) -> dict[str, Any]:
    """Return the settings that were given. Bad values are refused here, before the slow imports."""
    names = {setting.name for setting in fields(Settings)}
    given = {name: x for name, x in vars(args).items() if name in names and x is not None}
    Settings(**given).check_largest()
    return given


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda, cuda:1, ... (default: a GPU if there is one)")


def device(args: argparse.Namespace) -> "torch.device":
    import torch

    name = args.device or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        chosen = torch.device(name)
        if (
            chosen.type != "cpu"
            and (chosen.index or 0) >= torch.get_device_module(chosen).device_count()
        ):
            raise RuntimeError("torch finds no such device on this machine")
    except RuntimeError as error:
        raise ValueError(f"--device {name}: {error}") from error
    return chosen

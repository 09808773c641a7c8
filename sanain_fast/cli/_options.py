"""Arguments and messages that several subcommands share."""

import argparse
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch


def complain(error: Exception) -> None:
    message = str(error)
    if isinstance(error, OSError) and error.filename:
        message = f"{error.filename}: {error.strerror}"
    print(f"sanain-fast: error: {message}", file=sys.stderr)


def require(package: str, purpose: str) -> None:
    if find_spec(package) is None:
        raise ValueError(f"{purpose} needs another package: pip install {package}")


def at_least(least: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}, got {text}")
        return int(text)

    return integer


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="DIR", help="a folder written by train")


def add_batch_size(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--batch-size",
        type=at_least(1),
        default=32,
        metavar="N",
        help="samples at once (default: 32)",
    )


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

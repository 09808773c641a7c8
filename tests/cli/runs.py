"""Tiny data sets, and ways to run the command on them."""

import io
import multiprocessing
import os
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file

from sanain_fast.cli import main
from sanain_fast.evaluation.report import Report
from sanain_fast.nn import SANAIN
from sanain_fast.tasks.classify import Classify

FIXTURES = Path(__file__).parents[1] / "runs" / "fixtures"
QUICK = ("--batch-size", 8, "--device", "cpu")
TWO_CLASSES = Classify(("0", "1"))


def spots(count, side=8, axes=2):
    """Return noisy samples with a bright centre (class 0) or without one (class 1)."""
    x = np.random.default_rng(count).integers(0, 100, (count, *[side] * axes), np.uint8)
    x[(slice(0, None, 2), *[slice(side // 4, -side // 4)] * axes)] += 150
    return x, np.arange(count) % 2


def write_npz(path, count=20, **options):
    x, y = spots(count, **options)
    np.savez(path, x=x, y=y)
    return path


def write_folder(root, classes=("spot", "noise"), count=20):
    for index, (x, y) in enumerate(zip(*spots(count), strict=True)):
        (root / classes[y]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(x).save(root / classes[y] / f"{index:02}.png")
    return root


def call(*arguments):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = main(list(map(str, arguments)))
    return status, out.getvalue(), err.getvalue()


def succeeds(*arguments):
    status, out, err = call(*arguments)
    assert status == 0, err
    return out


def fails(*arguments):
    """Return the one line that the command must fail with."""
    status, _, err = call(*arguments)
    assert status == 1
    assert err.startswith("sanain-fast: error: ") and err.count("\n") == 1, err
    return err


def without_report():
    """A context or decorator. Drawing the report takes longer than a tiny run's training."""
    return mock.patch.object(Report, "html", lambda report: "")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}


def checkpoint(folder):
    return load_file(folder / "checkpoint.safetensors")


def eps_of_sample(model, x):
    """Stands in for SANAIN's draw, so that a sample gets the same ε in any batch."""
    return torch.sin(x.flatten(1).sum(1) * torch.arange(1, model.copies + 1)[:, None])


def _child(arguments, environment, fixed_eps):
    os.environ.update(environment)
    torch.set_num_threads(1)
    if fixed_eps:
        SANAIN._draw = eps_of_sample
    succeeds(*arguments)


def start(*arguments, environment=(), fixed_eps=False):
    """Run the command in a process of its own, without paying for the imports again."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["sanain_fast.training.job", "torch._dynamo"])
    process = context.Process(target=_child, args=(arguments, environment, fixed_eps), daemon=True)
    process.start()
    return process


def finish(*processes):
    try:
        for process in processes:
            process.join(600)
            assert process.exitcode == 0
    finally:
        for process in processes:
            process.kill()

"""What a release stores: a small run folder of each task, and a folder from `sf.save`.

Each lies beside its data and what it gave for that data.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch

import sanain_fast as sf
from tests.cli.runs import succeeds, without_report
from tests.promises.results import numbers
from tests.tasks.shapes import TINY, blocks

TASKS = ("classify", "multilabel", "regress", "segment")
ON_CPU = ("--device", "cpu")


def _targets(x, masks):
    top, left = masks[:, :4].any((1, 2)), masks[:, :, :4].any((1, 2))
    return {
        "classify": (x.std((1, 2)) > np.median(x.std((1, 2)))).astype(int),
        "multilabel": np.stack([top, left], 1),
        "regress": x.mean((1, 2)) + 0.1,
        "segment": masks,
    }


def opened(folder, task, scratch):
    """Return a copy of a run, which finds its data in `folder`."""
    config = shutil.copytree(folder / task, scratch / task) / "config.json"
    config.write_text(config.read_text().replace("npz:/data", f"npz:{folder.as_posix()}"))
    return config.parent


def outputs(run, data):
    model = sf.load(run)
    with torch.no_grad(), np.load(data) as arrays:
        return model(torch.stack([model.preprocess(x) for x in arrays["x"][:4]])).numpy()


def predicted(run, data, scratch):
    """Return the cells of `predict`'s table without its paths or, of a segmenter, its masks."""
    if run.name != "segment":
        lines = succeeds("predict", run, data, *ON_CPU).splitlines()
        return np.array([line.rpartition("],")[2].split(",") for line in lines[1:]])
    succeeds("predict", run, data, "--out", scratch / "masks", *ON_CPU)
    return np.stack([np.load(path) for path in sorted((scratch / "masks").iterdir())])


def saved_outputs(folder):
    with torch.no_grad():
        return sf.load(folder / "saved")(numbers("x", 2, 1, 12, 12).float()).numpy()


@without_report()
def write(folder):
    folder.mkdir()
    x, masks = map(np.stack, zip(*(blocks(seed, (12, 12)) for seed in range(40)), strict=True))
    x[::2] //= 2
    gave = {}
    for task, y in _targets(x, masks).items():
        data, run = folder / f"{task}.npz", folder / task
        np.savez_compressed(data, x=x, y=y)
        flags = ("--task", task, "--epochs", 12, "--batch-size", 8, *TINY)
        succeeds("train", "--data", data, "--out", run, *flags)
        gave[f"{task} outputs"] = outputs(run, data)
        with tempfile.TemporaryDirectory() as scratch:
            gave[f"{task} predicted"] = predicted(run, data, Path(scratch))
        gave[f"{task} scores"] = json.dumps(json.loads(succeeds("eval", run, *ON_CPU)))
        config = run / "config.json"
        config.write_text(config.read_text().replace(folder.as_posix(), "/data"))
        for name in (".lock", "report.html"):
            (run / name).unlink()
    torch.manual_seed(0)
    sf.save(sf.SANAIN(sf.models.create("compact64", 3, 1, width=0.25), 4), folder / "saved")
    np.savez_compressed(folder / "gave.npz", saved=saved_outputs(folder), **gave)

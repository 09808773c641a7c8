"""Other ways to find bbbc039's nuclei, scored as `--task objects` is, and put on record.

`cellpose` needs Cellpose 3, since Cellpose 4 has only a pretrained transformer.
"""

import argparse
import itertools
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
import torch
from numpy.typing import NDArray
from scipy import ndimage
from skimage import feature, filters, segmentation

from bench.accuracy import record
from bench.accuracy.run import hardware
from sanain_fast.tasks import matching
from sanain_fast.tasks.objects import object_scores

Array = NDArray[Any]
Pairs = list[tuple[Array, Array]]
Finder = Callable[[Array], Array]
_BATCH, _PATCH = 8, 64  # as ours. With Cellpose's own side of 224, a step takes seconds.
_TIMED_STEPS = 4


def _pairs(folder: Path) -> Pairs:
    images = sorted(folder.glob("images/*.tif"))
    return [(tifffile.imread(x), tifffile.imread(folder / "masks" / x.name)) for x in images]


def _scores(find: Finder, pairs: Pairs) -> dict[str, float]:
    counts = [matching.matches(true, find(x), np.ones(x.shape, bool)).counts() for x, true in pairs]
    return object_scores(torch.tensor(counts, dtype=torch.float64))


def _flooded(image: Array, blur: float, apart: int) -> Array:
    smooth = filters.gaussian(image, 1)
    inside = ndimage.binary_fill_holes(smooth > filters.threshold_otsu(smooth))
    depth = filters.gaussian(ndimage.distance_transform_edt(inside), blur)
    peaks = feature.peak_local_max(depth, apart, threshold_abs=0, exclude_border=False)
    seeds = np.zeros(image.shape, np.int32)
    seeds[tuple(peaks.T)] = np.arange(1, len(peaks) + 1)
    return segmentation.watershed(-depth, seeds, mask=inside)


def otsu(train: Pairs, seconds: float) -> Finder:
    """Its two settings are the best on every fourth training field."""
    choices = itertools.product((1, 2, 3), (4, 7, 10))
    finders = [partial(_flooded, blur=blur, apart=apart) for blur, apart in choices]
    return max(finders, key=lambda find: _scores(find, train[::4])["f1"])


def cellpose(train: Pairs, seconds: float) -> Finder:
    """Train from scratch, for as many steps as fit in the time."""
    from cellpose import dynamics, models
    from cellpose.train import train_seg

    deadline = time.monotonic() + seconds
    model = models.CellposeModel(pretrained_model=False, gpu=False)
    images = [x for x, _ in train]
    flows = dynamics.labels_to_flows([true for _, true in train], device=torch.device("cpu"))

    def fit(steps: int) -> float:
        start, sizes = time.monotonic(), {"nimg_per_epoch": _BATCH, "bsize": _PATCH}
        with tempfile.TemporaryDirectory() as folder:
            data = images.copy(), flows.copy()
            train_seg(model.net, *data, channels=[0, 0], n_epochs=steps, save_path=folder, **sizes)
        return time.monotonic() - start

    fit(1)  # the first call is slower than the rest
    one = fit(1)
    step = max(fit(1 + _TIMED_STEPS) - one, 1e-3) / _TIMED_STEPS
    fit(max(int((deadline - time.monotonic() - one) / step), 1))
    return lambda x: model.eval(x, channels=[0, 0], diameter=model.net.diam_labels.item())[0]


METHODS = {"otsu": ("Otsu and a watershed", otsu), "cellpose": ("Cellpose 3", cellpose)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", choices=METHODS)
    parser.add_argument("data", type=Path, help="the unpacked folder bbbc039")
    parser.add_argument("--minutes", type=float, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--split", choices=("val", "test"), default="test", help="test is recorded")
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    (name, method), before = METHODS[args.method], os.times()
    find = method(_pairs(args.data / "train"), 60 * args.minutes)
    scores = _scores(find, _pairs(args.data / args.split))
    user, system, _, _, wall = np.subtract(os.times(), before).tolist()
    print(name, scores)
    if args.split == "test":
        row = {"study": "nuclei", "row": name, "seed": args.seed, "flags": ""}
        row |= {f"test_{key}": score for key, score in scores.items()}
        row |= {"wall_seconds": wall, "cpu_seconds": user + system}
        record.add(row | {"hardware": hardware(), "torch": torch.__version__})


if __name__ == "__main__":
    main()

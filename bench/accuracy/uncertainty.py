"""Print how well a segmenter's variance map, and its plain softmax, tell where it is wrong."""

import argparse
import json
from pathlib import Path

import numpy as np
import torch
from scipy.stats import spearmanr
from torch import Tensor

import sanain_fast as sf
from sanain_fast.data.masks.legend import UNLABELLED
from sanain_fast.runs import run_folder
from sanain_fast.tasks import class_scores, maps, tiling

_CHECKED = 0.05  # the share of pixels that someone would look at


def _by_pixel(doubt: Tensor, wrong: Tensor) -> dict[str, float]:
    found = wrong[doubt.argsort(descending=True)].double()
    precision = found.cumsum(0) / torch.arange(1, len(found) + 1)
    return {
        "auc": class_scores.auc(doubt[wrong], doubt[~wrong].sort().values),
        "average_precision": float(precision @ found / found.sum()),
        "errors_in_top_5_percent": float(found[: int(_CHECKED * len(found))].sum() / found.sum()),
    }


def measure(folder: Path, name: str) -> dict[str, object]:
    config, model = run_folder.read_config(folder), sf.load(folder)
    split, _ = config.split(name)
    doubts: dict[str, list[Tensor]] = {"variance": [], "softmax": []}
    wrongs, objects, misses = [], [], []
    for index in range(len(split)):
        scene, classes = split.whole(index)
        logits, true = torch.empty(len(config.classes), *scene.shape), torch.from_numpy(classes)
        for window, outputs in tiling.cells(model, scene, torch.device("cpu")):
            logits[:, *window] = outputs
        (chance, said), known = logits.double().softmax(0).max(0), true != UNLABELLED
        doubts["softmax"].append(1 - chance[known])
        doubts["variance"].append(torch.from_numpy(maps.variance(model, scene))[known])
        wrongs.append((said != true)[known])
        objects.append(max(int((said > 0).sum()), 1))
        misses.append(
            1 - 2 * ((said == true) & (true > 0)).sum() / (objects[-1] + (true > 0)[known].sum())
        )
    wrong = torch.cat(wrongs)
    result: dict[str, object] = {"wrong_pixels": float(wrong.double().mean())}
    for kind, each in doubts.items():
        # A sample's doubt is the map's sum for each pixel of its predicted objects.
        whole = np.array([float(doubt.sum()) for doubt in each]) / objects
        ranks = {"spearman_by_sample": float(spearmanr(whole, np.array(misses))[0])}
        result[kind] = _by_pixel(torch.cat(each), wrong) | ranks
    return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--split", default="test")
    args = parser.parse_args()
    print(json.dumps(measure(args.run, args.split), indent=2))

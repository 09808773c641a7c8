"""Train the runs of some studies, and record each in bench/results/accuracy.jsonl as it ends."""

import argparse
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import asdict
from pathlib import Path

import torch

from bench import processor
from bench.accuracy import baselines, datasets, record
from bench.accuracy.costs import costs
from bench.accuracy.distortion import distorted_error, invariance_in_frame
from bench.accuracy.errors import one_copy_error, six_nine_error
from bench.accuracy.studies import STUDIES, Study
from sanain_fast.runs import run_folder

_CORES = 2
_CHOSEN = ("width", "pose", "crop", "resize", "frame", "copies", "scaling", "init_range", "zoom")
_FIGURES = (
    *("test_error", "val_error", "best_epoch", "seconds", "test_auc", "test_balanced_error"),
    *("test_f1", "val_f1", "test_average_precision", "test_count_error"),
)


def hardware() -> str:
    return f"{processor.name()} ({processor.kernels()})"


def _command(study: Study, *arguments: object) -> None:
    subprocess.run(
        [sys.executable, "-m", baselines.__name__, *map(str, arguments), "--device", "cpu"],
        env=os.environ | {"OMP_NUM_THREADS": str(study.threads)},
        stdout=subprocess.DEVNULL,
        check=True,
    )


def _timed(study: Study, *arguments: object) -> record.Row:
    """Only one command may be running, as it is in a study with two threads."""
    before = os.times()
    _command(study, *arguments)
    _, _, user, system, wall = (now - then for now, then in zip(os.times(), before, strict=True))
    return {"wall_seconds": wall, "cpu_seconds": user + system}


def _measure(study: Study, flags: str, data: str, folder: Path) -> record.Row:
    """Finish the run in `folder`, and return its figures. A timed one must start afresh."""
    metrics, invariance, more = folder / "metrics.json", folder / "invariance.json", {}
    words = [word.format(data=data) for word in flags.split()]
    train = "train", *words, "--data", data, "--out", folder
    if not study.paper:
        more = _timed(study, *train, "--overwrite")
        settings = asdict(run_folder.read_config(folder).settings)
        more |= {name: value for name, value in settings.items() if name in _CHOSEN}
    elif not metrics.exists():
        _command(study, *train, *["--recipe", "paper"] * ("--recipe" not in flags), "--resume")
    if study.probes and not invariance.exists():
        _command(study, "invariance", folder, "--samples", study.probes, "--angles", 1)
    if study.probes:
        more["invariance_in_frame"] = invariance_in_frame(folder, study.probes)
    if study.distorted:
        more["distorted_error"] = distorted_error(folder)
    if more.get("zoom", 1) > 1:
        more["one_copy_error"] = one_copy_error(folder)
    if study.paper:
        more |= costs(folder) | {"six_nine_error": six_nine_error(folder)}
    found = json.loads(metrics.read_text())
    return {
        **{name: found[name] for name in _FIGURES if name in found},
        **more,
        "learned": found["learned"],
        "invariance": json.loads(invariance.read_text())["by_kind"] if study.probes else {},
        "backends": sorted(set(found["backends"].values())),
    }


def run(name: str, originals: Path, out: Path, missing: bool, only: list[str] | None) -> None:
    study = STUDIES[name]
    recorded = {(row["study"], row["row"], row["flags"]) for row in record.read()}
    data = datasets.source(study.data, originals, out / "data")
    machine = hardware()
    with ThreadPoolExecutor(_CORES // study.threads) as pool:
        jobs = {}
        for seed in range(study.seeds):
            for row in only or study.rows:
                flags = study.flags_of(row, seed)
                if missing and (name, row, flags) in recorded:
                    continue
                # Named by its flags, so that a changed row cannot pick up an older run.
                folder = out / study.data / re.sub(r"[ :{}-]+", "-", flags).strip("-")
                job = pool.submit(_measure, study, flags, data, folder)
                jobs[job] = {"study": name, "row": row, "seed": seed, "flags": flags}
        try:
            for job in as_completed(jobs):
                row = jobs[job] | job.result() | {"hardware": machine, "torch": torch.__version__}
                record.add(row)
                tested = {key: round(row[key], 3) for key in row if key.startswith("test_")}
                print(f"{name}, {row['row']}, seed {row['seed']}: {tested}")
        finally:
            pool.shutdown(cancel_futures=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("originals", type=Path, help="the folder of data; see docs/results.md")
    parser.add_argument("studies", nargs="+", choices=STUDIES)
    parser.add_argument("--out", type=Path, default=Path("runs/accuracy"), help="for run folders")
    parser.add_argument("--missing", action="store_true", help="skip the runs on record")
    parser.add_argument("--row", action="append", help="train only this row, such as default")
    parser.add_argument("--prepare", action="store_true", help="only write the data sets")
    args = parser.parse_args()
    for name in args.studies:
        if unknown := set(args.row or ()) - STUDIES[name].rows.keys():
            parser.error(f"{name} has no row {min(unknown)!r}, only {list(STUDIES[name].rows)}")
    for name in args.studies:
        if args.prepare:
            print(datasets.source(STUDIES[name].data, args.originals, args.out / "data"))
        else:
            run(name, args.originals, args.out, args.missing, args.row)


if __name__ == "__main__":
    main()

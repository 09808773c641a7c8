"""Measure how far a trained model's outputs move when its test samples are transformed."""

import argparse
import io
from pathlib import Path
from typing import TYPE_CHECKING

from sanain_fast.cli import _options

if TYPE_CHECKING:
    from sanain_fast.evaluation.invariance import InvarianceErrors


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_run(parser)
    parser.add_argument("--data", metavar="SOURCE", help="other data than the run's own")
    for name, least, default, text in (
        ("--samples", 1, 1000, "the most test samples to use"),
        ("--angles", 1, 24, "equal steps of a full turn"),
        ("--seed", 0, 0, "seeds the choice of samples and their maps"),
    ):
        kind, text = _options.at_least(least), f"{text} (default: {default})"
        parser.add_argument(name, type=kind, default=default, metavar="N", help=text)
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="where invariance.json and invariance.png go (default: the run folder)",
    )
    _options.add_overwrite(parser)
    _options.add_batch_size(parser)
    _options.add_device(parser)


def _plot(errors: "InvarianceErrors", title: str) -> bytes:
    from matplotlib.figure import Figure

    figure = Figure((10, 4), layout="constrained")
    figure.suptitle(title)
    kinds, angles = figure.subplots(1, 2)
    kinds.barh(list(errors.by_kind), list(errors.by_kind.values()))
    kinds.invert_yaxis()
    kinds.set(xlabel="invariance error")
    angles.plot(list(errors.by_angle), list(errors.by_angle.values()), marker=".", clip_on=False)
    angles.set(xlabel="rotation (degrees)", ylabel="invariance error", xticks=range(0, 361, 45))
    angles.set_ylim(bottom=0)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=120)
    return image.getvalue()


def run(args: argparse.Namespace) -> int:
    import numpy as np

    from sanain_fast.evaluation.invariance import invariance_errors
    from sanain_fast.runs import run_folder, storage
    from sanain_fast.runs.outputs import Output

    device, config = _options.device(args), run_folder.read_config(args.run)
    if config.task.dense:
        raise ValueError(f"{args.run}: a mask moves with its input, so it has no invariance error")
    out = args.out or args.run
    numbers, picture = (Output(out / name, args.overwrite) for name in run_folder.INVARIANCE)
    model = run_folder.load(args.run, device)
    split, _ = config.split("test", args.data)
    chosen = np.random.default_rng(args.seed).permutation(len(split))[: args.samples]

    size = _options.batch_size(args, config.settings)
    order = np.split(chosen, range(size, len(chosen), size))
    batches = (x for x, _ in split.batches(order, device))
    errors = invariance_errors(model, batches, args.angles, args.seed)
    if not np.isfinite([*errors.by_kind.values(), *errors.by_angle.values()]).all():
        raise ValueError(f"{args.run}: the model's output is NaN, infinite or all zero")

    print(f"invariance error over {len(chosen):,} samples\n\n{'transformation':<18}error")
    for kind, error in errors.by_kind.items():
        print(f"{kind:<18}{error:.4f}")
    print(f"\n{'rotation':<18}error")
    for angle, error in errors.by_angle.items():
        print(f"{f'{angle:g} degrees':<18}{error:.4f}")
    by_angle = {f"{angle:g}": error for angle, error in errors.by_angle.items()}
    result = {"samples": len(chosen), "by_kind": errors.by_kind, "by_angle": by_angle}
    numbers.write(storage.as_json(result))
    picture.write(_plot(errors, f"{config.settings.method} on {config.settings.backbone}"))
    print(f"\nplot: {picture.path}")
    return 0

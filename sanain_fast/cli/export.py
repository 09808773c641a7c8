"""Write a run's model as a torch.export program and as ONNX. Both run without this package."""

import argparse
import logging
import warnings
from dataclasses import asdict
from pathlib import Path

from sanain_fast._lazy import require
from sanain_fast.cli import _options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_run(parser)
    parser.add_argument("--format", choices=("torch", "onnx"), help="only this one (default: both)")
    parser.add_argument(
        "--out", type=Path, metavar="FOLDER", help="for model.pt2 and model.onnx (default: DIR)"
    )
    _options.add_overwrite(parser)


def run(args: argparse.Namespace) -> int:
    if args.format != "torch":
        require("onnxscript", "onnx", "ONNX export")

    from sanain_fast.data.preprocess.fitting import MULTIPLE
    from sanain_fast.runs import exporting, run_folder
    from sanain_fast.runs.outputs import Output

    # The exporter reports on its own internals, and on operators that we do not use.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
    config = run_folder.read_config(args.run)
    folder = args.out or args.run
    in_run = folder.resolve() == args.run.resolve()  # where an export is always of this model
    outputs = {
        name: Output(folder / file, args.overwrite, derived=in_run)
        for name, file in run_folder.EXPORTS.items()
        if args.format in (None, name)
    }
    model = run_folder.load(args.run)
    for name, tensor in model.state_dict().items():
        if not tensor.isfinite().all():
            raise ValueError(f"{args.run}: the model's {name} is NaN or infinite")
    program = exporting.trace(
        model, config.preprocessing.shape, MULTIPLE if config.task.dense else None
    )
    about = {"classes": config.classes, "preprocessing": asdict(config.preprocessing)}
    for name, output in outputs.items():
        if name == "onnx":
            output.write(exporting.as_onnx(program, about, config.task.output_name))
        else:
            output.write(exporting.as_torch(program, about))
        print(output.path)
    return 0

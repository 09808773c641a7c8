"""Time `predict` on one file with the model loaded: from reading it to writing all its results."""

import argparse
import contextlib
import io
import statistics
import tempfile
import time
from pathlib import Path
from unittest import mock

import sanain_fast as sf
from sanain_fast import cli
from sanain_fast.runs import run_folder

_CALLS = 11


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("file", type=Path)
    args = parser.parse_args()
    model, times = sf.load(args.run), []
    with tempfile.TemporaryDirectory() as out, mock.patch.object(run_folder, "load") as load:
        load.return_value = model
        command = ["predict", str(args.run), str(args.file), "--out", out, "--overwrite"]
        for _ in range(1 + _CALLS):
            wall, cpu = time.perf_counter(), time.process_time()
            with contextlib.redirect_stdout(io.StringIO()):
                assert cli.main([*command, "--device", "cpu"]) == 0
            times.append((time.perf_counter() - wall, time.process_time() - cpu))
        assert load.call_count == len(times)
        written = ", ".join(sorted(path.name for path in Path(out).iterdir()))
    wall, cpu = map(statistics.median, zip(*times[1:], strict=True))
    print(f"wrote {written}. The first call took {times[0][0]:.3f} s.")
    print(f"the median of {_CALLS} more: {wall:.3f} s, and {cpu:.3f} s of CPU time")


if __name__ == "__main__":
    main()

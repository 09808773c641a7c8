"""bench/gpu_check.py in its tiny mode, so that it works on the day it meets a GPU."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[1] / "bench/gpu_check.py"
script = runpy.run_path(str(SCRIPT))


def gpu_check(folder, *arguments):
    # With no compiler the package installs without its native part, and so in seconds.
    env = os.environ | {"CXX": "false", "SANAIN_CUDA": "0", "SANAIN_REQUIRE_NATIVE": "0"}
    places = ["--out", folder / "out", "--site", folder / "site"]
    command = [sys.executable, SCRIPT, "--tiny", *places, *arguments]
    return subprocess.run(command, env=env, capture_output=True, text=True)


def results(folder):
    return [json.loads(line) for line in (folder / "out/results.jsonl").read_text().splitlines()]


def test_every_stage_runs_on_the_installed_package(tmp_path):
    done = gpu_check(tmp_path)
    logs = {path.stem: path.read_text() for path in tmp_path.glob("out/*.log")}
    assert done.returncode == 0, (done.stdout, done.stderr, logs)
    rows = results(tmp_path)
    assert [row["stage"] for row in rows if row.get("status") == "passed"] == [*script["STAGES"]]
    assert str(tmp_path / "site") in logs["sanitize"]  # not the package in the checkout
    timed = {(row.get("op"), row["backend"]) for row in rows if "eager_ms" in row}
    assert timed >= {
        *(("steerable_conv", name) for name in ("triton (harmonic)", "triton (dense)")),
        *(("steerable_conv", name) for name in ("reference", "cuDNN alone")),
        *((op, "triton") for op in ("warp_conv", "field_norm_act", "copy_moments")),
        *((None, name) for name in ("auto", "reference", "reference, compiled")),
    }
    assert sum("speed_up" in row for row in rows) == 1

    assert gpu_check(tmp_path, "tests", "ops").returncode == 0
    assert results(tmp_path) == rows  # what has passed is not run again


def test_a_stage_out_of_time_says_so_and_fails(tmp_path):
    assert "run the stage build first" in gpu_check(tmp_path, "ops").stderr
    (tmp_path / "site/sanain_fast").mkdir(parents=True)
    assert gpu_check(tmp_path, "ops", "--minutes", "0").returncode == 1
    assert [row["status"] for row in results(tmp_path)] == ["not reached"]


def test_a_unit_that_hangs_or_fails_is_reported():
    execute = script["execute"]
    assert execute([sys.executable, "-c", "import time; time.sleep(600)"], 0.1)[0] == "timed out"
    assert execute([sys.executable, "-c", "raise SystemExit('why')"], 600) == ("failed", "why\n")


def test_the_full_mode_finds_the_gpu_tests():
    tests = script["test_units"](SCRIPT.parents[1], tiny=False)
    assert tests["tests/kernels/test_steerable_conv.py"][-1].endswith(".py")
    assert tests["tests/ops/test_warp_copies.py"][-2:] == ["-m", "gpu"]
    assert "tests/test_gpu_check.py" not in tests
    sanitized = script["sanitizer_units"](SCRIPT.parents[1], tiny=False)
    assert {command[0] for command in sanitized.values()} == {"compute-sanitizer"}
    assert "memcheck tests/ops/test_warp_copies.py" in sanitized

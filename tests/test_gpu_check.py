"""bench/gpu_check.py run as a program, so that it works on the day it meets a GPU."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "bench/gpu_check.py"


def gpu_check(folder, *arguments, tiny=True):
    # With no compiler the package installs without its native part, and so in seconds.
    env = os.environ | {"CXX": "false", "SANAIN_CUDA": "0", "SANAIN_REQUIRE_NATIVE": "0"}
    env["PATH"] = f"{folder}{os.pathsep}{env['PATH']}"  # for stand-in programs
    places = ["--out", folder / "out/report.jsonl", "--site", folder / "site"]
    command = [sys.executable, SCRIPT, *["--tiny"] * tiny, *places, *arguments]
    return subprocess.run(command, env=env, capture_output=True, text=True)


def results(folder):
    return [json.loads(line) for line in (folder / "out/report.jsonl").read_text().splitlines()]


@pytest.mark.full
def test_every_stage_runs_on_the_installed_package(tmp_path):
    for stages in ([], ["published", "ops", "tests", "sanitize"]):
        done = gpu_check(tmp_path, *stages, "--minutes", "60")
        rows = results(tmp_path)
        faults = [row for row in rows if "fault" in row or row.get("status", "passed") != "passed"]
        assert (done.returncode, faults) == (0, []), done.stderr
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["report.jsonl"]
    (doctor,) = (row for row in rows if row["unit"] == "doctor")
    assert str(tmp_path / "site") in doctor["output"]  # not the package in the checkout
    convolutions = ("harmonic (triton)", "dense (triton)", "rows+matmul (triton)")
    routes = {("steerable_conv", name) for name in (*convolutions, "rows+matmul (torch)")}
    routes |= {("warp_conv", "dense (triton)"), ("field_norm_act", "kernel (triton)")}
    for key, more in (("matches", set()), ("eager_ms", {("steerable_conv", "cuDNN alone")})):
        assert {(row.get("op"), row.get("backend")) for row in rows if key in row} >= routes | more
    assert [row["against"] for row in rows if "speed_up" in row] == ["reference", "escnn", "dense"]
    assert [row["dtype"] for row in rows if "library_ms" in row] == ["float32", "bfloat16"]

    assert gpu_check(tmp_path, "routes", "workloads", "ops").returncode == 0
    assert results(tmp_path) == rows  # what has passed is not run again


def test_one_limit_covers_all_stages_and_a_hung_unit_leaves_time_for_the_next(tmp_path):
    (tmp_path / "site/sanain_fast").mkdir(parents=True)
    (tmp_path / "site/sitecustomize.py").write_text("import time; time.sleep(600)")
    assert gpu_check(tmp_path, "workloads", "ops", "--minutes", "0.04").returncode == 1
    assert [row["status"] for row in results(tmp_path)] == ["timed out"] * 4
    usage = gpu_check(tmp_path, "--help").stdout
    assert float(re.search(r"all stages \(default: (.*?)\)", " ".join(usage.split()))[1]) < 10


def test_the_summary_takes_each_side_at_its_best_and_no_faulty_step(tmp_path):
    def step(unit, net, eager, **more):
        return dict(stage=net, unit=unit, net=net, eager_ms=[0, eager, 99], **more)

    rows = [
        step("a", "ours", 4, graph_ms=[0, 2, 99], peak_mib=10),
        step("a", "escnn", 12, no_graph="it waits for the host", peak_mib=40),
        step("a", "dense", 3, graph_ms=[0, 5, 99], peak_mib=20),
        step("b", "ours", 1, fault="loss is nan"),
        step("b", "escnn", 9),
    ]
    for name in ("out", "site/sanain_fast"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "out/report.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    gpu_check(tmp_path, "ops", "--minutes", "0")
    found = [list(row.values())[1:] for row in results(tmp_path) if row["stage"] == "summary"]
    assert found == [["a", "escnn", 6, 0.25], ["a", "dense", 1.5, 0.5]]


def test_a_stage_out_of_time_says_so_and_fails(tmp_path):
    assert "run the stage build first" in gpu_check(tmp_path, "ops").stderr
    (tmp_path / "site/sanain_fast").mkdir(parents=True)
    assert gpu_check(tmp_path, "ops", "--minutes", "0").returncode == 1
    assert [row["status"] for row in results(tmp_path)] == ["not reached"]


@pytest.mark.parametrize(
    ("program", "minutes", "status", "output"),
    [
        ("import time; time.sleep(600)", 0.01, "timed out", ""),
        ("exit('why')", 10, "failed", "why"),
    ],
)
def test_a_unit_that_hangs_or_fails_is_reported(tmp_path, program, minutes, status, output):
    (tmp_path / "site/sanain_fast").mkdir(parents=True)
    (tmp_path / "site/sanain_fast/__init__.py").write_text(program)
    assert gpu_check(tmp_path, "sanitize", "--minutes", str(minutes)).returncode == 1
    assert [row["status"] for row in results(tmp_path)] == [status]
    assert output in results(tmp_path)[0]["output"]


def test_the_full_mode_finds_the_gpu_tests(tmp_path):
    (tmp_path / "site/sanain_fast").mkdir(parents=True)
    shutil.copytree(Path(__file__).parent, tmp_path / "site/tests")
    for name in ("nvidia-smi", "compute-sanitizer"):
        (tmp_path / name).write_text('#!/bin/sh\necho "$@"\n')
        (tmp_path / name).chmod(0o755)
    gpu_check(tmp_path, "tests", "--minutes", "0", tiny=False)
    units = {row["unit"] for row in results(tmp_path)}
    assert units >= {"tests/kernels/test_steerable_conv.py", "tests/ops/test_warp_copies.py"}
    assert not units & {"tests/test_gpu_check.py", "tests/kernels/test_compile.py"}

    assert gpu_check(tmp_path, "sanitize", tiny=False).returncode == 0
    commands = "".join(row["output"] for row in results(tmp_path))
    assert "tests/kernels/test_steerable_conv.py -k" in commands
    assert "tests/ops/test_warp_copies.py -m gpu -k" in commands
    assert "--tool racecheck" in commands


def test_the_manual_shows_the_times_on_record(tmp_path):
    root = SCRIPT.parents[1]
    for folder in ("bench", "docs"):
        shutil.copytree(root / folder, tmp_path / folder)
    pages = {
        name: (root / name).read_text()
        for name in ("README.md", "docs/gpu.md", "docs/gpu-kernels.md")
    }
    for name, shown in pages.items():
        stale, count = re.subn(r"(<!-- gpu: \w+ -->\n)", r"\1stale\n", shown)
        assert count
        (tmp_path / name).write_text(stale)
    subprocess.run([sys.executable, "-m", "bench.gpu.tables"], cwd=tmp_path, check=True)
    assert {name: (tmp_path / name).read_text() for name in pages} == pages

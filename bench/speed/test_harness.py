"""The benchmark's own workings, on made-up times."""

import os
import random
import re
import shutil
import subprocess
import sys
from functools import partial

import pytest
import torch

from bench.pages import ROOT
from bench.speed import report, tables
from bench.speed.processes import within
from bench.speed.results import Result, read, results_of, table_in, write
from bench.speed.turns import in_turns, mean_ratio, ratio

PAGES = ["README.md", "docs/benchmarks.md", "docs/escnn.md"]


def on_a_host(costs, slowness):
    """Return turns that take their row's cost times the host's slowness at that moment."""
    return {row: lambda cost=cost: cost * next(slowness) for row, cost in costs.items()}


@pytest.mark.parametrize("seed", range(5))
def test_the_hosts_drift_cancels_in_a_ratio(seed):
    rng = random.Random(seed)
    trend = rng.choice([1.03, 0.97])
    drift = (trend**turn * rng.uniform(0.999, 1.001) for turn in range(30))
    times = in_turns(on_a_host({"ours": 1, "between": 2, "peer": 5}, drift), 10)
    assert max(times["ours"]) > 2 * min(times["ours"])
    found = ratio(times["peer"], times["ours"])
    assert found.median == pytest.approx(5, rel=0.005)
    assert (found.low, found.high) == pytest.approx((5 / 1.06, 5 * 1.06), rel=0.01)
    assert mean_ratio([found, ratio([1], [5])]).median == pytest.approx(1, rel=0.005)


def test_a_row_stops_early_only_if_it_is_hopeless_in_all_of_its_groups():
    costs = {"ours": 9, "eager": 4, "close": 4.8, "compiled": 6, "runtime": 1, "half": 2}
    turns = on_a_host(costs, iter(lambda: 1, None))
    turns["lucky once"] = iter([8, 4.5, 8, 8, 8]).__next__
    escnn = ["eager", "close", "compiled", "lucky once", "absent"]
    times = in_turns(turns, 5, [escnn, [*escnn, "runtime", "half"]])
    assert {row for row in times if len(times[row]) == 2} == {"compiled", "half"}
    assert {len(times[row]) for row in times} == {2, 5}


def test_slow_rows_stop_early_but_have_three_rounds():
    for cost, rounds in {1: 5, 4: 4, 50: 3}.items():
        times = in_turns(on_a_host({"ours": cost, "peer": cost}, iter(lambda: 1, None)), 5, (), 30)
        assert [len(each) for each in times.values()] == [rounds, rounds]


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark is for Linux")
def test_a_job_that_takes_too_long_is_ended_with_what_it_started(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    job = partial(os.system, f"(sleep 100; echo survived) > {pipe}")
    with pytest.raises(TimeoutError):
        within(2, job, "spawn")
    os.set_blocking(reader, True)
    with open(reader) as file:
        assert "survived" not in file.read()  # which returns once no process can write


def made_up():
    def training(case, escnn, plain):
        rows = {"ours": [1, 2, 1], "ours bfloat16": [0.5, 1, 0.5], "escnn": [50, 100]}
        rows |= {"escnn compile": escnn, "plain CNN bfloat16": plain}
        return list(results_of("training", case, rows, "2×3×8×8"))

    return {
        "networks:a": training("a", [3, 8, 5], [1, 2, 1]),
        "networks:b": training("b", [9, 18, 9], [4, 8, 4]),
        "published:d": list(results_of("published", "d", {"before": [1], "after": [2]})),
        "networks:c": [Result("missing", "networks:c", note="it crashed")],
        "machine": [Result("machine", "cpu", note='Measured on a "test", once.')],
    }


def test_the_report_takes_each_sides_best_row_and_names_what_is_missing(tmp_path):
    (tmp_path / "docs").mkdir()
    for page in PAGES:
        shutil.copy(ROOT / page, tmp_path / page)
    write(made_up(), tmp_path / "cpu.csv")
    assert read(tmp_path / "cpu.csv")["networks:a"] == made_up()["networks:a"]
    report.rewrite(read(tmp_path / "cpu.csv"), "cpu", tmp_path)

    readme = (tmp_path / "README.md").read_text()
    assert "| training step, against escnn | **6.0× ± 0.4** | 4.0× to 9.0× | 2 networks |" in readme
    assert "| training step, against the best peer | **4.0×** | 2.0× to 8.0× |" in readme
    assert "| inference, against escnn | not measured |" in readme
    assert 'Measured on a "test", once. Not measured: `networks:c`.' in readme
    assert (tmp_path / "docs/speed-cpu.png").read_bytes().startswith(b"\x89PNG")
    page = (tmp_path / "docs/benchmarks.md").read_text()
    assert "| --- |\n| training after `accelerate` | `d` | 0.50× | before |\n<!-- end -->" in page
    slots = re.findall(r"<!-- cpu: (\w+) -->", page)
    assert sorted(slots) == sorted(["machine", *tables.BENCHMARKS])


def test_a_gpu_without_escnn_gets_a_page_of_its_own(tmp_path):
    (tmp_path / "docs").mkdir()
    rows = {"ours": [0.001], "ours bfloat16": [0.001], "plain CNN": [0.003]}
    results = {"networks:a": list(results_of("training", "a", rows, "2×3×8×8"))}
    report.rewrite(results, "cuda", tmp_path)
    page = (tmp_path / "docs/benchmarks-cuda.md").read_text()
    assert "| `a` | 2×3×8×8 | 1.00 | not measured | 3.0×, plain CNN |" in page


def test_the_pages_hold_the_stored_results():
    results = read(report.stored("cpu"))
    for page, wanted in zip(
        PAGES, [tables.README, tables.BENCHMARKS, tables.ESCNN_GUIDE], strict=True
    ):
        text = (ROOT / page).read_text()
        assert all(table in text for table in tables.spelled(wanted, results).values())


@pytest.mark.full
@pytest.mark.skipif(torch.cuda.is_available(), reason="the job is for a CPU")
def test_a_named_job_runs_alone_and_joins_the_earlier_results(tmp_path):
    write(made_up(), out := tmp_path / "results.csv")
    pages = [(ROOT / page).read_bytes() for page in PAGES]
    command = [sys.executable, "-m", "bench.speed", "--once", "--out", out, "fixed-cost:compact64"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    rows = table_in(read(out), "fixed cost")["compact64"]
    assert {row: len(result.values) for row, result in rows.items()} == {"real": 3, "tiny": 3}
    assert "next to no arithmetic" in done.stdout and "6.0× ± 0.4" in done.stdout
    assert done.returncode == 1 and "Not measured: `networks:c`" in done.stdout
    assert [(ROOT / page).read_bytes() for page in PAGES] == pages

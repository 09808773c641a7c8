"""Run the benchmark, print its summary, and rewrite bench/results/ and the pages from it.

Results are saved as they come. A job that fails is named as missing, and the others still run. A
run that is interrupted or out of time also reports what it has, and `--resume` does the rest.
"""

import argparse
import math
import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench.pages import ROOT, markdown
from bench.speed import report, tables
from bench.speed.processes import within
from bench.speed.results import Result, Results, read, table_in, write
from bench.speed.turns import Pace

PACES = {"full": Pace(5), "quick": Pace(3, compiles="never"), "once": Pace(1, warms_up=False)}
# The jobs' processes are forks of one that has imported these, which saves seconds each time.
PRELOADED = ["torch", "torch._dynamo", "escnn", "sanain_fast.nn", "sanain_fast.models"]
LONGEST_JOB = 1200  # seconds, after which a job is taken to hang


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    add = parser.add_argument
    add("jobs", nargs="*", help="only these, such as `threads` or `networks:unet`")
    add("--resume", action="store_true", help="only the jobs that the last run did not finish")
    add("--minutes", type=float, default=math.inf, help="stop after this long, and report")
    add("--threads", type=int, default=2, help="for every row (default: %(default)s)")
    add(
        "--compile",
        choices=("auto", "always", "never"),
        help="where escnn is also timed under torch.compile (default: auto, where it can win)",
    )
    add("--out", type=Path, help="keep the results in this CSV file, and leave the pages alone")
    forms = parser.add_mutually_exclusive_group()
    for form, text in {
        "quick": "the summary alone, on fewer networks, in fewer rounds and without torch.compile",
        "once": "every row once, to try the benchmark and fill torch.compile's cache",
    }.items():
        text += "; leaves the pages alone"
        forms.add_argument(f"--{form}", dest="form", action="store_const", const=form, help=text)
    parser.set_defaults(form="full")
    return parser


def _missing(job: str, why: str) -> list[Result]:
    return [Result("missing", job, note=why)]


def _outcome(
    job: str, work: Callable[[], tuple[list[Result], float]], seconds: float, start_method: str
) -> list[Result]:
    start = time.monotonic()
    try:
        found, busy = within(seconds, work, start_method)
    except TimeoutError:
        print(f"{job:40} ran out of time", flush=True)
        return _missing(job, "out of time")
    except Exception as error:
        traceback.print_exc()
        print(f"{job:40} failed", flush=True)
        return _missing(job, f"{type(error).__name__}: {error}".splitlines()[0])
    taken = time.monotonic() - start
    print(f"{job:40} {taken:5.0f} s, {busy:4.0f} s of CPU", flush=True)
    return [*found, Result("duration", job, values=[taken])]


def main() -> int:
    args = (parser := _parser()).parse_args()
    if args.threads < 1:
        parser.error(f"--threads must be at least 1, got {args.threads}")
    end = time.monotonic() + 60 * args.minutes
    os.environ["OMP_NUM_THREADS"] = str(args.threads)
    os.environ["PYTHONWARNINGS"] = "ignore:`py3nj`"  # escnn's, on being imported
    os.environ["THP_MEM_ALLOC_ENABLE"] = "1"  # huge pages for the peers' tensors, as ours have
    if args.form != "once":
        os.environ.pop("OMP_WAIT_POLICY", None)
    from bench.speed import jobs  # it imports torch, which reads those variables

    publishes = args.form == "full" and args.out is None
    path = args.out or ROOT / f"build/bench/{args.form}.csv"
    path = report.stored(jobs.DEVICE) if publishes else path
    try:
        waiting = jobs.chosen(args.jobs, args.form == "quick")
    except LookupError as error:
        parser.error(str(error))
    results: Results = {job: _missing(job, "not reached") for job in waiting}
    if (args.jobs or args.resume) and path.exists():
        results = (earlier := read(path)) | {j: results[j] for j in waiting if j not in earlier}
    if args.resume:
        waiting = {job: waiting[job] for job in table_in(results, "missing") if job in waiting}
    pace = PACES[args.form]._replace(compiles=args.compile or PACES[args.form].compiles)
    results["machine"] = [jobs.machine(pace)]

    multiprocessing.set_forkserver_preload(PRELOADED)
    start_method = "forkserver" if jobs.DEVICE == "cpu" else "spawn"  # CUDA does not survive a fork
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for job, function in waiting.items():
            if (left := end - time.monotonic()) <= 0:
                break
            work = partial(jobs.run, function, job.partition(":")[2], pace)
            results[job] = _outcome(job, work, min(left, LONGEST_JOB), start_method)
            write(results, path)
    except KeyboardInterrupt:
        print("Interrupted. `--resume` runs the jobs that are left.", flush=True)
    write(results, path)
    results = read(path)  # with the record's rounding, so that it gives the same pages again

    summary = markdown(*tables.summary(results)).replace("**", "")
    print(f"\n{summary}\n\n{report.conditions(results)}\nEvery round is in {path}.")
    if publishes:
        report.rewrite(results, jobs.DEVICE)
    return int(bool(table_in(results, "missing")))


if __name__ == "__main__":
    sys.exit(main())

"""Build, check and time the GPU kernels in under ten minutes, and write one file to attach.

    python bench/gpu_check.py                    # build, routes and workloads
    python bench/gpu_check.py tests sanitize     # or any other stages

It needs no network. Each result is added to the file as it comes. Run the command again to go on
with what has not passed yet.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
SOURCES = ("pyproject.toml", "setup.py", "README.md", "LICENSE", "csrc", "kernels", "sanain_fast")
WORKLOADS = ("affnist", "sim2mnist", "cifar10", "imagenet", "shrec17")
PEERS = ("escnn", "dense")
DEFAULT_STAGES = ("build", "routes", "workloads")
STAGES = (*DEFAULT_STAGES, "published", "ops", "tests", "sanitize")
TIMED = ("workloads", "published", "ops")
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
DOCTOR = [sys.executable, "-m", "sanain_fast", "doctor"]
PUBLISHED = "from tests.interop.published import MODELS; print(*MODELS, sep=chr(10))"

Units = dict[str, list[str]]  # commands by name


def copy(names: tuple[str, ...], folder: Path) -> None:
    built = shutil.ignore_patterns("*.so", "__pycache__")
    for name in names:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, ignore=built, dirs_exist_ok=True)
        else:
            shutil.copy(ROOT / name, folder)


def build_units(site: Path, sources: Path) -> Units:
    """Install as users do. The tests go beside the package, or they would import the checkout."""
    site.mkdir(parents=True, exist_ok=True)
    copy(SOURCES, sources)
    copy(("pyproject.toml", "tests"), site)
    offline = ["--no-build-isolation", "--no-deps", "--no-index", "--no-compile"]
    install = [sys.executable, "-m", "pip", "install", "--verbose", "--upgrade", *offline]
    return {"install": [*install, "--target", str(site), str(sources)]}


def test_units(site: Path, tiny: bool) -> Units:
    """The kernels' tests run on a GPU if there is one. Elsewhere those that do are marked."""
    if tiny:
        return {"one kernel test": [*PYTEST, "tests/kernels/test_steerable_conv.py", "-k", "empty"]}
    units = {}
    for path in sorted(site.glob("tests/**/test_*.py")):
        name = str(path.relative_to(site))
        if path.parent.name == "kernels" and "compil" not in path.name:
            units[name] = [*PYTEST, name]
        elif "mark.gpu" in path.read_text(encoding="utf-8"):
            units[name] = [*PYTEST, name, "-m", "gpu"]
    return units


def sanitizer_units(site: Path, tiny: bool) -> Units:
    if tiny:
        return {"doctor, with no sanitizer": DOCTOR}

    def under(tool: str, command: list[str]) -> list[str]:
        return ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", *command]

    tests = {
        f"memcheck {name}": under("memcheck", [*command, "-k", "not graph and not opcheck"])
        for name, command in test_units(site, tiny).items()
        if name.startswith(("tests/kernels", "tests/ops/test_warp_copies"))
    }
    return tests | {f"{tool} doctor": under(tool, DOCTOR) for tool in ("memcheck", "racecheck")}


def timing_units(stage: str, report: Path, tiny: bool) -> Units:
    script = [sys.executable, str(ROOT / "bench/gpu/timing.py"), "--out", str(report)]
    if stage == "published":
        listed = subprocess.check_output([sys.executable, "-c", PUBLISHED], cwd=ROOT, text=True)
        return {name: [*script, stage, name] for name in listed.splitlines()[: 1 if tiny else None]}
    names = ["tiny"] if tiny else [*WORKLOADS, *(() if stage == "workloads" else ("wide", "warps"))]
    if stage == "workloads":  # a process each, since a failed capture can spoil the next
        return {f"{n} {net}": [*script, net, n] for n in names for net in ("ours", *PEERS)}
    doctor = {"doctor": DOCTOR} if stage == "routes" else {}
    return doctor | {name: [*script, stage, name] for name in names}


def read(report: Path) -> list[dict[str, Any]]:
    return list(map(json.loads, report.read_text().splitlines())) if report.exists() else []


def add(report: Path, row: dict[str, Any]) -> None:
    with report.open("a") as file:
        file.write(json.dumps(row) + "\n")


def summarise(report: Path) -> None:
    """Compare each side at its best, eager or as a graph. A step with a fault does not count."""
    rows = read(report)
    steps = {(row["unit"], row["net"]): row for row in rows if "net" in row}
    for (name, net), peer in steps.items():
        ours = steps.get((name, "ours"), {})
        if net == "ours" or any("fault" in row or "eager_ms" not in row for row in (ours, peer)):
            continue
        best = [min(row[key][1] for key in row if key.endswith("_ms")) for row in (peer, ours)]
        line = dict(stage="summary", unit=name, against=net, speed_up=round(best[0] / best[1], 2))
        if "peak_mib" in ours:
            line["memory_share"] = round(ours["peak_mib"] / peer["peak_mib"], 2)
        print(*(f"{key} {value}" for key, value in list(line.items())[1:]), sep=", ")
        if line not in rows:
            add(report, line)


def execute(command: list[str], seconds: float, **options: object) -> tuple[str, str]:
    """Return the command's status and its output."""
    if seconds <= 0:
        return "not reached", ""
    try:
        child = subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
            **options,
        )
    except OSError as error:
        return "failed", f"{error}\n"
    try:
        output, _ = child.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        os.killpg(child.pid, signal.SIGKILL)  # with any compilers that it started
        return "timed out", child.communicate()[0]
    return "failed" if child.returncode else "passed", output


def run_stage(stage: str, units: Units, args: argparse.Namespace, last: bool) -> bool:
    """Run the units that have not passed yet, and say whether all have now.

    Timed units go in waves: those of a wave compile side by side, and then take turns on the GPU.
    Nothing but the very last wave may take more than half of the time that is left.
    """
    passed = (row for row in read(args.out) if row.get("status") == "passed")
    done = {row["unit"] for row in passed if row["stage"] == stage != "build"}
    waiting = [unit for unit in units if unit not in done]
    paths = f"{args.site}{os.pathsep}{ROOT}"  # the installed package, and then bench/
    env = os.environ | {"PYTHONPATH": paths, "PYTHONUNBUFFERED": "1"}
    env["XDG_CACHE_HOME"] = str(args.site / "cache")  # keeps these choices from the user's own
    if args.tiny:
        interpret = "1" if stage in ("routes", "ops") else "0"
        env |= {"CUDA_VISIBLE_DEVICES": "", "TRITON_INTERPRET": interpret}
    else:
        env |= {"SANAIN_REQUIRE_NATIVE": "1", "OMP_NUM_THREADS": "2"}
    if stage == "sanitize":  # torch's allocator would hide an overrun inside its own blocks
        env["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
    deadline = args.deadline if last else (args.deadline + time.monotonic()) / 2

    def run(end: float, unit: str) -> bool:
        start = time.monotonic()
        status, output = execute(units[unit], end - start, cwd=args.site, env=env)
        row = dict(stage=stage, unit=unit, status=status, seconds=round(time.monotonic() - start))
        add(args.out, row | {"output": output[-20000:]})
        print(f"{stage:10}{unit:50}{status}", flush=True)
        return status == "passed"

    size, verdicts = args.jobs if stage in TIMED else len(units), []
    with ThreadPoolExecutor(args.jobs) as pool:
        while waiting:
            wave, waiting = waiting[:size], waiting[size:]
            end = (deadline + time.monotonic()) / 2 if waiting else deadline
            verdicts += pool.map(partial(run, end), wave)
    return all(verdicts)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=", ".join(STAGES))
    parser.add_argument("--out", type=Path, default="gpu_report.jsonl", help="the file to add to")
    parser.add_argument("--site", type=Path, default=ROOT / "build/gpu_check", help="to install in")
    parser.add_argument(
        "--minutes", type=float, default=9.5, help="for all stages (default: %(default)s)"
    )
    parser.add_argument(
        "--jobs", type=int, default=((os.cpu_count() or 1) + 1) // 2, help="processes at a time"
    )
    parser.add_argument("--tiny", action="store_true", help="try the script itself, on the CPU")
    args = parser.parse_args()
    args.out, args.site = args.out.resolve(), args.site.resolve()
    args.deadline = time.monotonic() + 60 * args.minutes
    if unknown := set(args.stages) - set(STAGES):
        parser.error(f"unknown stage {min(unknown)!r}: choose from {', '.join(STAGES)}")
    if not args.tiny and not shutil.which("nvidia-smi"):
        parser.error("this machine has no NVIDIA driver; --tiny tries the script on the CPU")
    if args.out.is_dir():
        parser.error(f"--out must be a file, and {args.out} is a folder")
    args.out.parent.mkdir(parents=True, exist_ok=True)

    passed, stages = True, [stage for stage in STAGES if stage in (args.stages or DEFAULT_STAGES)]
    for stage in stages:
        last = stage == stages[-1]
        if stage == "build":
            with tempfile.TemporaryDirectory() as sources:
                if not run_stage(stage, build_units(args.site, Path(sources)), args, last):
                    print(f"The build failed. Its output is in {args.out}.")
                    return 1
        elif not (args.site / "sanain_fast").is_dir():
            parser.error(f"nothing is installed in {args.site}: run the stage build first")
        elif stage in ("tests", "sanitize"):
            units = (test_units if stage == "tests" else sanitizer_units)(args.site, args.tiny)
            passed &= run_stage(stage, units, args, last)
        else:
            passed &= run_stage(stage, timing_units(stage, args.out, args.tiny), args, last)
    summarise(args.out)
    print(f"{'All passed' if passed else 'Not all passed'}. Attach {args.out} to a report.")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())

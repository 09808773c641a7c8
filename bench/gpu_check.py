"""Build, test and time the GPU kernels, on a machine that needs no network and no escnn.

    python bench/gpu_check.py --out results                  # every stage
    python bench/gpu_check.py --out results build tests      # or some

A stage stops after --minutes. Each result is added to results.jsonl as it comes, and each stage
keeps a log. Run a stage again with the same --out to go on with what has not passed yet.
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
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SOURCES = ("pyproject.toml", "setup.py", "README.md", "LICENSE", "csrc", "kernels", "sanain_fast")
WORKLOADS = ("affnist", "sim2mnist", "cifar10", "imagenet", "shrec17")
STAGES = ("build", "tests", "sanitize", "ops", "workloads", "compiled")
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
DOCTOR = [sys.executable, "-m", "sanain_fast", "doctor"]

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
    return units | {"doctor": DOCTOR}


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


def timing_units(stage: str, results: Path, tiny: bool) -> Units:
    command = [sys.executable, str(ROOT / "bench/gpu_timing.py"), stage, "--out", str(results)]
    if tiny:
        return {"tiny": [*command, "tiny"]}
    return {name: [*command, name] for name in [*WORKLOADS, *["wide"] * (stage == "ops")]}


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


def run_stage(stage: str, units: Units, args: argparse.Namespace) -> bool:
    """Run the units that have not passed yet, and say whether all have now."""
    deadline, results = time.monotonic() + 60 * args.minutes, args.out / "results.jsonl"
    rows = map(json.loads, results.read_text().splitlines() if results.exists() else [])
    done = {row["unit"] for row in rows if (row["stage"], row.get("status")) == (stage, "passed")}
    env = os.environ | {"PYTHONPATH": str(args.site), "PYTHONUNBUFFERED": "1"}
    if args.tiny:
        env |= {"CUDA_VISIBLE_DEVICES": "", "TRITON_INTERPRET": "1" if stage == "ops" else "0"}
    else:
        env |= {"SANAIN_REQUIRE_NATIVE": "1", "OMP_NUM_THREADS": "2"}
    if stage == "sanitize":  # torch's allocator would hide an overrun inside its own blocks
        env["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"

    def run(unit: str) -> bool:
        start = time.monotonic()
        status, output = execute(units[unit], deadline - start, cwd=args.site, env=env)
        row = dict(stage=stage, unit=unit, status=status, seconds=round(time.monotonic() - start))
        with (args.out / f"{stage}.log").open("a", encoding="utf-8") as log:
            log.write(f"===== {unit}: {status}\n{output}\n")
        with results.open("a") as file:
            file.write(json.dumps(row) + "\n")
        print(f"{stage:10}{unit:50}{status}", flush=True)
        return status == "passed"

    # Tests spend their time compiling on the CPU, but a timing needs the GPU to itself.
    jobs = max(1, (os.cpu_count() or 1) // 2) if stage in ("tests", "sanitize") else 1
    with ThreadPoolExecutor(jobs) as pool:
        return all([*pool.map(run, [u for u in units if stage == "build" or u not in done])])


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=", ".join(STAGES))
    parser.add_argument("--out", type=Path, required=True, help="the folder for the results")
    parser.add_argument("--site", type=Path, default=ROOT / "build/gpu_check", help="to install in")
    parser.add_argument("--minutes", type=float, default=7.5, help="the limit of each stage")
    parser.add_argument("--tiny", action="store_true", help="try the script itself, on the CPU")
    args = parser.parse_args()
    args.out, args.site, stages = args.out.resolve(), args.site.resolve(), args.stages or STAGES
    if unknown := set(stages) - set(STAGES):
        parser.error(f"unknown stage {min(unknown)!r}: choose from {', '.join(STAGES)}")
    if not args.tiny and not shutil.which("nvidia-smi"):
        parser.error("this machine has no NVIDIA driver; --tiny tries the script on the CPU")
    args.out.mkdir(parents=True, exist_ok=True)

    passed = True
    for stage in [stage for stage in STAGES if stage in stages]:
        if stage == "build":
            with tempfile.TemporaryDirectory() as sources:
                if not run_stage(stage, build_units(args.site, Path(sources)), args):
                    return 1
        elif not (args.site / "sanain_fast").is_dir():
            parser.error(f"nothing is installed in {args.site}: run the stage build first")
        elif stage in ("tests", "sanitize"):
            units = (test_units if stage == "tests" else sanitizer_units)(args.site, args.tiny)
            passed &= run_stage(stage, units, args)
        else:
            units = timing_units(stage, args.out / "results.jsonl", args.tiny)
            passed &= run_stage(stage, units, args)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())

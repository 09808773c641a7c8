"""Compile what the pretend GPUs need, once for each version of the sources. It imports no torch."""

import platform
import shutil
import subprocess
import sys
from functools import cache
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock

CACHE = Path.home() / ".cache/sanain-fast/rehearsal"
SOURCES = Path(__file__).with_name("csrc")


def torch_folder():
    return Path(find_spec("torch").origin).parent


def obstacle():
    """Say why this machine cannot rehearse, or return None."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return "the pretend GPUs need Linux on x86-64"
    if any((torch_folder() / f"lib/libc10_{kind}.so").exists() for kind in ("cuda", "hip", "xpu")):
        return "the pretend GPUs need a CPU-only torch, and this one was built for real GPUs"
    if not shutil.which("g++"):
        return "the pretend GPUs need g++"
    return None if find_spec("triton") else "the pretend GPUs need Triton"


def compiled(command, inputs, suffix):
    """Return the file that `command -o FILE` writes. It runs unless it has on the same inputs."""
    digest = sha256(b"".join(path.read_bytes() for path in sorted(inputs)))
    digest.update(
        repr([part.name if isinstance(part, Path) else part for part in command]).encode()
    )
    made = CACHE / f"{digest.hexdigest()[:20]}{suffix}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(made.with_suffix(".lock")):
        if not made.exists():
            subprocess.run([*command, "-o", made.with_suffix(".part")], check=True)
            made.with_suffix(".part").rename(made)
    return made


@cache
def library():
    torch = torch_folder()
    command = ["g++", "-std=c++20", "-shared", "-fPIC", SOURCES / "library.cpp"]
    command += [f"-I{torch}/include", f"-L{torch}/lib", f"-Wl,-rpath,{torch}/lib"]
    command += ["-Wl,--no-as-needed", "-ltorch_cpu", "-lc10"]
    return compiled(command, [*SOURCES.iterdir(), torch / "version.py"], ".so")

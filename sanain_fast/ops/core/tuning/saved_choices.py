"""The routes that won their trials, kept on disk for later processes. Each is one small file."""

import os
from contextlib import suppress
from functools import cache
from hashlib import sha256
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import torch


def installed(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


@cache
def installation() -> str:
    """Return a digest of the code that decides what a route computes."""
    files: list[Path] = []
    for part in ("ops", "reference", "steerable", "kernels", "_native"):
        if (found := find_spec(f"sanain_fast.{part}")) and found.origin:
            path = Path(found.origin)
            files += sorted(path.parent.rglob("*.py")) if path.suffix == ".py" else [path]
    return sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _machine(device: torch.device) -> tuple[object, ...]:
    libraries = torch.__version__, torch.version.cuda, torch.version.hip, installed("triton")
    if device.type != "cuda":
        return device.type, *libraries
    gpu = torch.cuda.get_device_properties(device)
    model = gpu.name, gpu.major, gpu.minor, gpu.multi_processor_count
    return *model, *libraries, torch.backends.cudnn.version()


def folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home, "sanain-fast", "routes")


def _path(device: torch.device, call: str) -> Path:
    return folder() / sha256(repr((installation(), _machine(device), call)).encode()).hexdigest()


def load(device: torch.device, call: str) -> list[str]:
    """Return the routes' titles. They may be cut short, so look for them among the routes."""
    with suppress(OSError):
        return _path(device, call).read_text("utf-8", "replace").partition("\n")[0].split("\t")
    return []


def save(device: torch.device, call: str, titles: list[str]) -> None:
    """A folder that cannot be written only costs the next process a trial."""
    with suppress(OSError):
        folder().mkdir(parents=True, exist_ok=True)
        _path(device, call).write_text("\t".join(titles) + f"\n{call}\n", "utf-8")

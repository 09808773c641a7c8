"""Files that are whole or absent, and that hold data but never code."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor


@contextmanager
def replacing(path: Path, suffix: str = "") -> Iterator[Path]:
    """Yield a path to write, which then replaces `path`. If that fails, what was there stays.

    It ends in `suffix`, for a writer that takes its format from that.
    """
    partial = path.with_name(f".{path.name}.partial{suffix}")
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, f"cannot write: {error.strerror}", str(path)) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def as_json(value: object) -> bytes:
    return json.dumps(value, indent=2).encode() + b"\n"


def write_json(path: Path, value: object) -> None:
    write(path, as_json(value))


def _digest(tensors: Mapping[str, Tensor], facts: str) -> str:
    digest = hashlib.sha256(facts.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(name.encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def write_tensors(path: Path, tensors: Mapping[str, Tensor], facts: Mapping[str, Any]) -> None:
    """Write safetensors with `facts` and a checksum, since the format has none of its own."""
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps(facts)
    write(path, safetensors.torch.save(plain, {"facts": text, "sha256": _digest(plain, text)}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path}: the file is damaged: {error}") from error
    if metadata.get("sha256") != _digest(tensors, metadata.get("facts", "")):
        raise ValueError(f"{path}: the file is damaged: its checksum does not match")
    return tensors, json.loads(metadata["facts"])

"""What a folder holds, in a fixed order and without hidden and system files."""

import os
import unicodedata
from pathlib import Path

_STRAYS = {"__macosx", "@eadir", "thumbs.db", "desktop.ini", "$recycle.bin", "dicomdir"}


def composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)  # macOS may store "é" as two characters


def entries(folder: Path) -> list[Path]:
    names = [name for name in os.listdir(folder) if name[0] != "." and name.lower() not in _STRAYS]
    return [folder / name for name in sorted(names, key=composed)]


def subfolders(folder: Path) -> list[Path]:
    return [entry for entry in entries(folder) if entry.is_dir()]

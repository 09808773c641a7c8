"""What the benchmarks say of the processor that they ran on."""

import platform
import re
from pathlib import Path

from sanain_fast.ops.core import extension


def name() -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (names or [platform.machine()])[0]


def kernels() -> str:
    """The instruction set of the C++ kernels in use, such as avx512."""
    return extension.describe().split(",")[0]

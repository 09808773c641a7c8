"""Executes PTX, the assembly that Triton and nvcc compile to, in NumPy.

To add an instruction, give a function to `@executes` in `arithmetic.py`, `transfers.py` or
`warps.py`, and a case to `tests/rehearsal/test_ptx.py`.
"""

from tests.rehearsal.ptx import arithmetic, transfers, warps
from tests.rehearsal.ptx.executor import Launch, execute
from tests.rehearsal.ptx.memory import Fault
from tests.rehearsal.ptx.parser import parse
from tests.rehearsal.ptx.tally import Tally

__all__ = ["Fault", "Launch", "Tally", "arithmetic", "execute", "parse", "transfers", "warps"]

"""Run a script or a module on the pretend GPUs.

python -m tests.rehearsal -m pytest tests/rehearsal/cases/test_routes.py
python -m tests.rehearsal --arch 75 -m sanain_fast doctor
python -m tests.rehearsal --kernels dry SCRIPT
"""

import argparse
import os
import runpy
import sys
import tempfile

from tests.rehearsal import pretend
from tests.rehearsal.pretend import build


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--arch", type=int, default=90, choices=(75, 80, 89, 90, 120))
    meanings = "; ".join(f"{name}: {meaning}" for name, meaning in pretend.KERNELS.items())
    parser.add_argument("--kernels", default="all", choices=pretend.KERNELS, help=meanings)
    parser.add_argument("-m", action="store_true", help="the program is a module")
    parser.add_argument("program", nargs=argparse.REMAINDER, help="and its arguments")
    options = parser.parse_args()
    if reason := build.obstacle() or (not options.program and "name a script or a module"):
        parser.error(reason)

    os.environ.pop("TRITON_INTERPRET", None)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache  # choices made here must never serve a real GPU
        pretend.install(options.arch, options.kernels)
        sys.argv = options.program
        if options.m:
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        else:
            sys.path.insert(0, os.path.dirname(sys.argv[0]))
            runpy.run_path(sys.argv[0], run_name="__main__")


main()

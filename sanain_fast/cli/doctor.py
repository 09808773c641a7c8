"""Print versions and devices, and compare each kernel with the reference on this machine.

The exit status is 1 if a kernel fails or disagrees.
"""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(args: argparse.Namespace) -> int:
    from sanain_fast.cli import _diagnosis as diagnosis

    for name, value in diagnosis.environment().items():
        print(f"{name:16}{value}")
    faults = 0
    for device, dtype in diagnosis.settings():
        print(f"\n{device}, {str(dtype).removeprefix('torch.')} (* ran this small call)")
        for finding in diagnosis.examine(device, dtype):
            mark = "*" if finding.used else " "
            print(f"  {finding.op:16}{mark} {finding.route:24}{finding.verdict}", flush=True)
            faults += finding.faulty
    print(f"\nChecks that failed: {faults}" if faults else "\nNo check failed.")
    return int(faults > 0)

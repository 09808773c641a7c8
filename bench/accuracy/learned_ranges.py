"""The rotation ranges that Augerino and Lila learn: python -m bench.accuracy.learned_ranges"""

import argparse
import math

import torch

from sanain_fast.models import Augerino, Lila
from tests.papers.range_studies import augerino, lila


def learned(model: Augerino | Lila) -> str:
    others = model.ranges
    rotation = math.degrees(others.pop("rotation"))
    widest = max(others, key=others.__getitem__, default=None)
    return f"±{rotation:.1f}° | " + (f"{widest} {others[widest]:.2f}" if widest else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed

    print("| Augerino's generators | distinct digits | true range | learned | widest other |")
    print("| --- " * 5 + "|")
    rotation = ["rotation"]
    cases = [(8, rotation, 10), (4, rotation, 10), (2, rotation, 10), (4, rotation, 2000)]
    for sectors, only, shapes in [*cases, (4, None, 10)]:
        torch.manual_seed(seed)
        result = learned(augerino(sectors, only, shapes))
        free = "rotation" if only else "all six"
        print(f"| {free} | {shapes:,} | ±{180 / sectors:g}° | {result} |", flush=True)

    print("\n| Lila's digits are turned by | learned | widest other |\n" + "| --- " * 3 + "|")
    for degrees in (0, 180):
        torch.manual_seed(seed)
        print(f"| ±{degrees}° | {learned(lila(degrees))} |", flush=True)


if __name__ == "__main__":
    main()

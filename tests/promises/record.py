"""Record what this tree promises: `python -m tests.promises.record VERSION`, once for a release."""

import argparse
import json
from pathlib import Path

from tests.promises import interface, results, stored

RELEASES = Path(__file__).parent / "releases"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version")
    path = RELEASES / f"{parser.parse_args().version}.json"
    if path.exists():
        parser.error(f"{path} exists, and a release's record is never rewritten")
    record = interface.describe() | {"results": {n: results.compute(n) for n in results.CASES}}
    sections = []  # one entry a line
    for section, entries in record.items():
        lines = [f"    {json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items()]
        sections.append(f'  "{section}": {{\n' + ",\n".join(lines) + "\n  }")
    path.write_text("{\n" + ",\n".join(sections) + "\n}\n")
    stored.write(path.with_suffix(""))


if __name__ == "__main__":
    main()

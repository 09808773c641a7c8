"""Write measured tables into the Markdown pages."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def markdown(*rows: list[str]) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def fill(page: Path, tag: str, parts: dict[str, str]) -> None:
    """Replace what stands between <!-- TAG: NAME --> and <!-- end -->."""
    pattern = rf"(<!-- {tag}: ([\w-]+) -->\n).*?(<!-- end -->)"
    text = re.sub(pattern, lambda m: f"{m[1]}{parts[m[2]]}\n{m[3]}", page.read_text(), flags=re.S)
    page.write_text(text)

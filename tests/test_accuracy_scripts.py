"""The two programs of scripts/accuracy, which must work with the test tools alone."""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def program(name, *arguments, cwd):
    command = [sys.executable, "-m", f"bench.accuracy.{name}", *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


def test_an_unknown_row_is_refused_before_any_data_is_read(tmp_path):
    done = program("run", tmp_path, "plankton", "--row", "alone", cwd=ROOT)
    assert done.returncode == 2 and "plankton has no row 'alone'" in done.stderr


def test_the_manual_shows_the_runs_on_record(tmp_path):
    for folder in ("bench", "docs", "tests"):  # the bench takes its balls from the tests
        shutil.copytree(ROOT / folder, tmp_path / folder)
    page = tmp_path / "docs/results.md"
    shown = page.read_text()
    assert "| published, % |" in shown
    page.write_text(shown.replace("| published, % |", "| stale |"))
    done = program("tables", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert page.read_text() == shown

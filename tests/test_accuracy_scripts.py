"""The two programs of scripts/accuracy, which must work with the test tools alone."""

import sys

import pytest

from bench.accuracy import record, run, tables
from bench.pages import ROOT, fill


def test_an_unknown_row_is_refused_before_any_data_is_read(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["run", str(tmp_path), "plankton", "--row", "alone"])
    with pytest.raises(SystemExit):
        run.main()
    assert "plankton has no row 'alone'" in capsys.readouterr().err


def test_the_manual_shows_the_runs_on_record(tmp_path):
    shown, page = (ROOT / "docs/results.md").read_text(), tmp_path / "results.md"
    page.write_text(shown)
    fill(page, "accuracy", tables.tables(record.read()))
    assert page.read_text() == shown

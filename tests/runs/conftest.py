from tests.cli.conftest import narrow, no_reports

__all__ = ["narrow", "no_reports"]

"""One-file HTML pages that work offline: for a fitted crowd, and for an explore run."""

from popl.report._crowd import write_report
from popl.report._run import write_run_report

__all__ = ["write_report", "write_run_report"]

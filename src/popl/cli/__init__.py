"""The `popl` command. Each command imports its implementation when it runs, so that `--help` loads no numpy."""

from popl.cli._app import app, main

__all__ = ["app", "main"]

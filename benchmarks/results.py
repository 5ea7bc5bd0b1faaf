"""Run the benchmarks and write their tables into docs/results.md.

A section of that page starts with `<!-- results: NAME ARGUMENTS -->` and ends with `<!-- end -->`. The text between
them is replaced by the standard output of `python benchmarks/NAME.py ARGUMENTS`, where DATA is the data directory.
Sections run one at a time, in the page's order. A section whose script fails keeps its text.
"""

import argparse
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

SCRIPT_DIRECTORY = Path(__file__).resolve().parent
PAGE_PATH = SCRIPT_DIRECTORY.parent / "docs" / "results.md"
SECTION = re.compile(r"^<!-- results: (?P<command>[^\n]+) -->\n(?:(?!<!-- results: ).)*?^<!-- end -->$", re.M | re.S)


def replace_section(page_path: Path, command: str, tables: str) -> None:
    """Replace the text of the section whose marker holds `command`. The page is replaced atomically."""
    section = f"<!-- results: {command} -->\n\n{tables}\n\n<!-- end -->"
    page = SECTION.sub(lambda match: section if match["command"] == command else match[0], page_path.read_text("utf-8"))
    temporary_path = page_path.with_suffix(".tmp")
    temporary_path.write_text(page, "utf-8")
    temporary_path.replace(page_path)


def run_section(command: str, data_directory: Path) -> bool:
    """Run one script, and return whether it succeeded. It must exit with status 0 and print something."""
    name, *arguments = (word.replace("DATA", str(data_directory)) for word in shlex.split(command))
    start_time = time.perf_counter()
    process = subprocess.run(
        [sys.executable, "-X", "utf8", SCRIPT_DIRECTORY / f"{name}.py", *arguments],
        stdout=subprocess.PIPE,
        encoding="utf-8",
    )
    tables = process.stdout.strip()
    if has_succeeded := process.returncode == 0 and bool(tables):
        replace_section(PAGE_PATH, command, tables)
    else:
        print(tables, file=sys.stderr)
    outcome = "written" if has_succeeded else f"FAILED with status {process.returncode}"
    print(f"{command}: {outcome} after {time.perf_counter() - start_time:.0f} s", flush=True)
    return has_succeeded


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA", help="the data directory that the page describes")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="run only the sections of these scripts")
    parser.add_argument("--list", action="store_true", help="print the sections' commands instead of running them")
    options = parser.parse_args()
    commands = SECTION.findall(PAGE_PATH.read_text("utf-8"))
    if unknown_names := set(options.only or ()) - {command.split()[0] for command in commands}:
        parser.error(f"--only names no section of {PAGE_PATH}: {', '.join(sorted(unknown_names))}. See --list.")
    commands = [command for command in commands if not options.only or command.split()[0] in options.only]
    if options.list:
        print(*commands, sep="\n")
    elif not options.data.is_dir():
        parser.error(f"DATA must be a directory, and {options.data} is not.")
    elif failed_commands := [command for command in commands if not run_section(command, options.data.resolve())]:
        sys.exit(f"These sections failed and keep their earlier text: {'; '.join(failed_commands)}")


if __name__ == "__main__":
    main()

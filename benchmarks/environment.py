"""The hardware and the versions that the other tables were measured with."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

from _measure import print_table

PACKAGES = "popl", "numba", "torch", "xlogit", "numpyro", "red-dwarf", "scikit-learn", "choicedesign", "lexicase"

if __name__ == "__main__":
    processor = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())[1]
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    print_table(
        ["Processor", "Cores", "Python", "Packages"],
        [[processor, os.process_cpu_count(), platform.python_version(), versions]],
    )

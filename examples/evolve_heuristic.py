"""Search for online bin-packing heuristics. A language model writes them, and `evaluate` runs each in a subprocess.

    python examples/evolve_heuristic.py --server http://127.0.0.1:8000/v1 --evaluations 400

The subprocess has limits on time, memory and file size (on Unix), and no environment variables. That stops accidents,
but it is not a security sandbox: the code can still read your files and use the network. Use a container for that.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile

from popl import qd

CAPACITY = 100
# Simulated item sizes, with the Weibull distribution that bin-packing benchmarks use.
rng = random.Random(0)
ITEMS = [min(max(round(rng.weibullvariate(45, 3)), 1), CAPACITY) for _ in range(500)]

# Each item goes to the bin of highest priority among those that it fits in, which include one empty bin.
PACKER = """
import contextlib, json, os, resource, sys
source, items, capacity = json.load(sys.stdin)
for limit, value in [(resource.RLIMIT_CPU, 5), (resource.RLIMIT_AS, 512 << 20), (resource.RLIMIT_FSIZE, 1 << 20)]:
    resource.setrlimit(limit, (value, value))
namespace, free, assignments = {}, [capacity], []
with open(os.devnull, "w") as discarded, contextlib.redirect_stdout(discarded):
    exec(source, namespace)
    for item in items:
        candidates = [index for index in range(len(free)) if free[index] >= item]
        assignments.append(max(candidates, key=lambda index: namespace["priority"](item, free[index])))
        free[assignments[-1]] -= item
        free += [capacity] * (free[-1] < capacity)
print(json.dumps(assignments))
"""


def evaluate(source: str) -> qd.Evaluation:
    """Score the packing in this process, so that a program cannot report its own score."""
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile("w+", errors="replace") as output:
        # The output goes to a file, whose size RLIMIT_FSIZE limits.
        process = subprocess.run(
            [sys.executable, "-I", "-S", "-c", PACKER],
            input=json.dumps([source, ITEMS, CAPACITY]).encode(),
            stdout=output,
            stderr=output,
            cwd=directory,
            env={},
            timeout=10,
        )
        output.seek(0)
        last_line = output.read().strip().rpartition("\n")[2]
    if process.returncode:
        raise RuntimeError(last_line or f"The program was killed by signal {-process.returncode}.")
    loads: dict[int, int] = {}
    for item, bin_index in zip(ITEMS, json.loads(last_line), strict=True):
        loads[bin_index] = loads.get(bin_index, 0) + item
    if max(loads.values()) > CAPACITY:
        raise ValueError("A bin is over its capacity.")
    full_fraction = sum(load == CAPACITY for load in loads.values()) / len(loads)
    return qd.Evaluation(
        quality=sum(ITEMS) / CAPACITY / len(loads),
        measures={"length": len(source), "fraction of full bins": full_fraction},
        feedback=f"It used {len(loads)} bins. The lower bound is {-(-sum(ITEMS) // CAPACITY)}.",
    )


TASK = qd.Task(
    write="a priority function",
    instructions=f"Items arrive one at a time, and are packed into bins of capacity {CAPACITY}. Each goes to the bin "
    "with the highest priority(item, free), where item is its size and free is the bin's free space. Use few bins.",
    format="python",
    evaluator=evaluate,
    axes=[
        qd.Axis(name="length", labels=["short", "long"], edges=[50, 75, 100, 150, 250]),
        qd.Axis(name="fraction of full bins", edges=[0.05, 0.1, 0.2, 0.3, 0.4]),
    ],
    seeds=[
        "def priority(item, free):\n    return 0",
        "def priority(item, free):\n    gap = free - item\n    return -abs(gap - 30)",
        "def priority(item, free):\n    if free == 100:\n        return -1\n    return free / item",
    ],
    max_tokens=200,
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--server", help="An OpenAI-compatible server. The default is a small local model.")
    parser.add_argument("--writer", help="The model's name.")
    parser.add_argument("--evaluations", type=int, default=60)
    options = parser.parse_args()
    writer = qd.server_model(options.writer, options.server) if options.server else options.writer
    run = qd.explore(TASK, "heuristics.run", writer=writer, evaluations=options.evaluations)
    print(run, dict(run.rejections))
    if best := max(run.elites, key=lambda elite: elite.quality, default=None):
        print(f"\n{best.text}\n\n{best.feedback}")

"""Throughput of `popl serve` under concurrent callers, beside an unbatched server and in-process scoring."""

import asyncio
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import batched
from pathlib import Path

import aiohttp
import polars as pl
from _data import read_comparisons
from _measure import POPL, create_parser, format_number, measure_seconds, print_table

import popl


@contextmanager
def start_server(model_path: Path, *options: str) -> Iterator[str]:
    """Yield the server's URL."""
    environment = {name: value for name, value in os.environ.items() if name != "POPL_API_KEY"}
    command = [*POPL, "serve", str(model_path), "--port", "0", *options]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.send_signal(signal.SIGINT)


def request_scores(url: str, rows: list[tuple[str, str]], caller_count: int) -> list[float]:
    """Each caller has one request, of one text, in flight."""
    scores, pending_rows = [0.0] * len(rows), enumerate(rows)

    async def run_caller(session: aiohttp.ClientSession) -> None:
        for index, (prompt, text) in pending_rows:
            async with session.post(f"{url}/v1/rerank", json={"query": prompt, "documents": [text]}) as response:
                scores[index] = (await response.json())["results"][0]["relevance_score"]

    async def run_callers() -> None:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), raise_for_status=True) as session:
            await asyncio.gather(*(run_caller(session) for _ in range(caller_count)))

    asyncio.run(run_callers())
    return scores


def compute_scores(crowd: popl.Population, by: str, rows: list[tuple[str, str]], batch_size: int) -> list[float]:
    scores = []
    for batch in batched(rows, batch_size, strict=False):
        prompts, texts = map(list, zip(*batch, strict=True))
        scores.extend(crowd.score(texts, by, prompts=prompts))
    return scores


def main() -> None:
    parser = create_parser(__doc__, needs_data=True)
    parser.add_argument("--model", type=Path, help="a model file, instead of a fit of Arguments")
    parser.add_argument("--by", default="mean")
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--callers", type=int, default=32)
    parser.add_argument("--texts", type=int, default=128, help="the maximum number of distinct texts to score")
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    # Texts are distinct, because a batch encodes a repeated text once.
    table = pl.read_csv(options.data / "arguments" / "items.csv")["prompt", "text"].unique("text", maintain_order=True)
    rows = table.sample(min(options.texts, len(table)), shuffle=True, seed=options.seed).rows()
    with ExitStack() as stack:
        if (model_path := options.model) is None:
            model_path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "crowd.popl"
            popl.fit(read_comparisons(options.data / "arguments")).save(model_path)
        methods, crowd = {}, popl.load(model_path, cache=False, precision=options.precision)
        for name, arguments in ("`popl serve`", []), ("`popl serve --batch-size 1`", ["--batch-size", "1"]):
            server = start_server(model_path, "--by", options.by, "--precision", options.precision, *arguments)
            methods[name] = partial(request_scores, stack.enter_context(server), caller_count=options.callers)
        for name, size in (f"In process, {options.callers} at a time", options.callers), ("In one call", len(rows)):
            methods[name] = partial(compute_scores, crowd, options.by, batch_size=size)
        rates = {}
        for name, score in methods.items():
            score([(prompt, f"Warm-up. {text}") for prompt, text in rows[:8]])
            rates[name] = len(rows) / measure_seconds(partial(score, rows), repeats=options.repeats)
    print_table(
        [f"Scoring {len(rows):,} texts", "Texts a second", "The server's rate over this"],
        [[name, format_number(rate), f"{rates['`popl serve`'] / rate:.2f}"] for name, rate in rates.items()],
    )


if __name__ == "__main__":
    main()

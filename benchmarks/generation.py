"""Time popl's generation loop beside transformers' batched `generate`, and `explore` beside an unbatched loop.

All use the same loaded model. The unbatched loop, like the QDAIF authors', generates one text at a time and makes one
forward pass for each label of each question.
"""

import argparse
from functools import partial

import torch
from _measure import measure_seconds, print_table

from popl import qd


class RecordingWriter:
    """Records each batch of prompts that a search sends to `model`."""

    def __init__(self, model: qd.LanguageModel) -> None:
        self.name, self.is_local, self.read, self._model = model.name, True, model.read, model
        self.batches: list[list[qd.Prompt]] = []

    def write(self, prompts: list[qd.Prompt]):
        self.batches.append(prompts)
        return self._model.write(prompts)


@torch.inference_mode()
def generate_with_transformers(writer: qd.LanguageModel, end_tokens: list[int], prompts: list[qd.Prompt]) -> list[str]:
    model, tokenizer = writer._loaded
    inputs = tokenizer([prompt.document for prompt in prompts], padding=True, padding_side="left", return_tensors="pt")
    sampling = {"do_sample": True, "temperature": prompts[0].temperature, "top_p": 0.95, "top_k": 64}
    tokens = model.generate(
        **inputs.to(model.device), **sampling, max_new_tokens=prompts[0].max_tokens, eos_token_id=end_tokens
    )
    return tokenizer.batch_decode(tokens[:, inputs.input_ids.shape[1] :], skip_special_tokens=True)


@torch.inference_mode()
def score_unbatched(judge: qd.LanguageModel, task: qd.Task, text: str) -> None:
    model, tokenizer = judge._loaded
    for question, labels in [(task.quality, ("no", "yes")), *((axis.question, axis.labels) for axis in task.axes)]:
        for label in labels:
            model(**tokenizer(f"{text}\n\n{question}", text_target=label, return_tensors="pt").to(model.device))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", default="opinions", help="A preset or task file whose texts have one line.")
    parser.add_argument("--writer", default=qd.DEFAULT_WRITER)
    parser.add_argument("--judge", default=qd.DEFAULT_JUDGE)
    parser.add_argument("--seed", type=int, default=7000)
    options = parser.parse_args()
    torch.manual_seed(options.seed)
    task, writer, judge = qd.read_task(options.task), qd.local_model(options.writer), qd.local_model(options.judge)
    tokenizer = writer._loaded[1]
    pieces = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
    end_tokens = [tokenizer.eos_token_id, *(token for token, piece in enumerate(pieces) if "\n" in piece)]
    generate = partial(generate_with_transformers, writer, end_tokens)
    score_unbatched(judge, task, task.seeds[0])  # loads the judge

    recorder, evaluation_count = RecordingWriter(writer), 2 * qd.DEFAULT_BATCH
    search = partial(qd.explore, task, writer=recorder, judge=judge, evaluations=evaluation_count, seed=options.seed)
    search_seconds = measure_seconds(search) / evaluation_count
    batches = [[prompt for prompt in batch if prompt.document] for batch in recorder.batches]
    rows = [
        (
            f"{len(prompts)} texts from {source}",
            measure_seconds(lambda prompts=prompts: list(writer.write(prompts))),
            "batched `generate`",
            measure_seconds(partial(generate, prompts)),
        )
        for source, prompts in zip(["the seeds", "the elites"], batches, strict=True)
    ]
    sample = [*batches[0][:3], *batches[1][:3]]
    loop_seconds = measure_seconds(lambda: [score_unbatched(judge, task, generate([prompt])[0]) for prompt in sample])
    rows.append(("One evaluation of `explore`", search_seconds, "an unbatched loop", loop_seconds / len(sample)))
    print_table(
        [f"`{options.task}`, {writer._loaded[0].dtype}".replace("torch.", ""), "popl", "Peer", "Speed-up"],
        [
            [job, f"{seconds:.1f} s", f"{peer}, {peer_seconds:.1f} s", f"{peer_seconds / seconds:.2f}"]
            for job, seconds, peer, peer_seconds in rows
        ],
    )


if __name__ == "__main__":
    main()

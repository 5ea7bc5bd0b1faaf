"""A sentence-transformers model. Texts and prompts are embedded separately, so a long prompt never truncates a text."""

from collections.abc import Sequence
from pathlib import Path

import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.util import batch_to_device
from transformers import PreTrainedTokenizerBase

from popl.features.text._models._base import UNLIMITED_LENGTH, Model, truncate_texts
from popl.features.text._settings import Checkpoint, Job


class SentenceModel(Model):
    kind = "sentence"
    uses_bfloat16_on_cpu = True
    cpu_batch_tokens = 2048
    free_padding_tokens = 48

    def __init__(self, directory: Path, checkpoint: Checkpoint) -> None:
        super().__init__(directory, checkpoint)
        self.module = SentenceTransformer(
            str(directory),
            device=str(self.device),
            trust_remote_code=checkpoint.trust_remote_code,
            local_files_only=not checkpoint.trust_remote_code,
            model_kwargs={"dtype": self.dtype},
        ).eval()
        self.default_prefix = self.module.prompts.get(self.module.default_prompt_name or "")
        self.max_length = int(min(self.module.max_seq_length or UNLIMITED_LENGTH, UNLIMITED_LENGTH))
        with torch.inference_mode():
            self.width = self._embed_strings(["width"]).shape[1]

    def compute_vectors(
        self, texts: list[str], prompts: list[str], job: Job
    ) -> tuple[torch.Tensor, Sequence[Sequence[int]]]:
        """A row has a text or a prompt. A long text keeps its start and end; a long prompt keeps its end."""
        strings = [prompt or text for text, prompt in zip(texts, prompts, strict=True)]
        prefix = job.settings.prefix or self.default_prefix
        tokenizer = getattr(self.module, "tokenizer", None)
        if isinstance(tokenizer, PreTrainedTokenizerBase):
            max_tokens = job.settings.max_length - len(tokenizer(prefix or "")["input_ids"])
            strings, tokens = truncate_texts(tokenizer, strings, max_tokens, keeps_start=not any(prompts))
            lengths = [len(ids) + 2 for ids in tokens]
        else:  # static embeddings, which have no length limit
            tokens, lengths = [list(string.encode()) for string in strings], [1] * len(strings)
        vectors = torch.empty((len(strings), self.width), dtype=torch.float32, device=self.device)

        def run_batch(batch: list[int]) -> None:
            vectors[batch] = self._embed_strings([strings[row] for row in batch], prefix)

        # These models are small, so a forward pass's overhead costs more than 8% of padding.
        self._run_batches(lengths, run_batch, job, max_cpu_padding=0.08)
        return vectors, tokens

    def save(self, directory: Path) -> None:
        self.module.save(str(directory), create_model_card=False)

    def _embed_strings(self, strings: list[str], prefix: str | None = None) -> torch.Tensor:
        features = batch_to_device(self.module.preprocess(strings, prompt=prefix), self.device)
        return torch.nn.functional.normalize(self.module(features)["sentence_embedding"].float())

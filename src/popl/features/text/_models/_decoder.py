"""A causal language model, or a reward model built on one. The features are the last token's final hidden state."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from jinja2 import TemplateError
from transformers import MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING, AutoModelForCausalLM

from popl.features.text._models._transformer import Transformer
from popl.features.text._settings import Checkpoint, Job
from popl.language_models.token_tree import Tree, get_common_prefix_length
from popl.support import InputError

# Architectures that accept a 4D attention mask and position ids, so that texts can share a prefix.
PREFIX_MODEL_TYPES = ("gemma", "gemma2", "gpt2", "gpt_neox", "llama", "mistral", "olmo2", "qwen2", "qwen3", "smollm3")
_DEFAULT_CHAT_TEMPLATE = (
    "{% for message in messages %}{{ message['role'] | capitalize }}: {{ message['content'] }}{{ '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)


class Decoder(Transformer):
    kind = "decoder"

    def __init__(self, directory: Path, checkpoint: Checkpoint) -> None:
        super().__init__(directory, checkpoint)
        remote_classes = getattr(self.config, "auto_map", {})
        has_builtin_classifier = type(self.config) in MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING
        if has_builtin_classifier or "AutoModelForSequenceClassification" in remote_classes:
            self._load_classifier()
        else:
            self._load_weights(AutoModelForCausalLM)
            self.width = self.module.get_output_embeddings().weight.shape[1]
        tokenizer, config = self.tokenizer, self.module.config.get_text_config()
        pad_candidates = getattr(config, "pad_token_id", None), tokenizer.pad_token_id, tokenizer.eos_token_id, 0
        self.pad_token_id = next(token for token in pad_candidates if token is not None and 0 <= token < len(tokenizer))
        self._bos_ids = [token for token in tokenizer("a")["input_ids"][:1] if token == tokenizer.bos_token_id]
        if not tokenizer.chat_template:
            tokenizer.chat_template = "{{ bos_token }}" * len(self._bos_ids) + _DEFAULT_CHAT_TEMPLATE
        self._max_shared_length = 0
        if config.model_type in PREFIX_MODEL_TYPES and not (remote_classes and checkpoint.trust_remote_code):
            # A tree's attention mask replaces the model's, so it is valid only for sequences within any sliding window.
            self._max_shared_length = getattr(config, "sliding_window", None) or self.max_length

    def compute_vectors(
        self, texts: list[str], prompts: list[str], job: Job
    ) -> tuple[torch.Tensor, Sequence[Sequence[int]]]:
        tokens = self._tokenize_texts(texts, prompts, job)
        # Texts without a prompt may be transcripts with a common prefix.
        group_keys = [prompt or tuple(token_ids[:12]) for prompt, token_ids in zip(prompts, tokens, strict=True)]
        trees = list(build_prefix_trees(tokens, group_keys, max_shared_length=self._max_shared_length))
        vectors = torch.empty((len(texts), self.width), dtype=torch.float32, device=self.device)

        def run_batch(group: list[Tree], indices: list[int]) -> None:
            batch = [group[index] for index in indices]
            vectors[[member for tree in batch for member in tree.members]] = self._compute_last_states(batch)

        for needs_mask in True, False:
            group = [tree for tree in trees if (len(tree.members) > 1) == needs_mask]
            self._run_batches(
                [len(tree.tokens) for tree in group], partial(run_batch, group), job, max_cpu_padding=0.04
            )
        return vectors, tokens

    def _tokenize_texts(self, texts: list[str], prompts: list[str], job: Job) -> list[list[int]]:
        """Tokenize as TRL does: a string prompt is concatenated with its text; a conversation uses the template."""
        is_chat, max_length = job.settings.prompts == "chat", job.settings.max_length
        join = self._format_conversation if is_chat else str.__add__
        strings = [join(prompt, text) for prompt, text in zip(prompts, texts, strict=True)]
        tokens = self.tokenizer(strings, add_special_tokens=not is_chat, verbose=False)["input_ids"]
        for token_ids in tokens:
            if self._bos_ids and token_ids[:2] == self._bos_ids * 2:
                del token_ids[0]
            if len(token_ids) > max_length:
                bos_count = int(token_ids[:1] == self._bos_ids)
                del token_ids[bos_count : bos_count + len(token_ids) - max_length]
            # transformers pools the last token that is not padding, so a trained head expects that token's state.
            while len(token_ids) > 1 and token_ids[-1] == self.pad_token_id:
                token_ids.pop()
            if not token_ids:
                token_ids.append(self.pad_token_id)
        return tokens

    def _format_conversation(self, prompt: str, text: str) -> str:
        messages = [*json.loads(prompt), {"role": "assistant", "content": text}]
        try:
            return str(self.tokenizer.apply_chat_template(messages, tokenize=False))
        except TemplateError as error:
            raise InputError(f"The chat template of {self.name} rejected a conversation: {error}") from error

    def _compute_last_states(self, batch: list[Tree]) -> torch.Tensor:
        """Return each sequence's last hidden state. Padding is on the right, where causal attention ignores it."""
        length = len(batch[0].tokens)
        inputs = {"input_ids": self._pad_rows([tree.tokens for tree in batch], length, self.pad_token_id)}
        if len(batch[0].members) > 1:
            visible = torch.from_numpy(np.stack([tree.visible(length) for tree in batch])).to(self.device)
            mask = torch.zeros_like(visible, dtype=self.dtype).masked_fill_(~visible, torch.finfo(self.dtype).min)
            inputs["attention_mask"] = mask[:, None]
            inputs["position_ids"] = self._pad_rows([tree.positions for tree in batch], length, 0)
        states = self.module.base_model(**inputs, use_cache=False)[0]
        rows, ends = zip(*((row, path[-1]) for row, tree in enumerate(batch) for path in tree.paths), strict=True)
        return states[list(rows), list(ends)].float()

    def _pad_rows(self, rows: list[list[int]], length: int, padding_value: int) -> torch.Tensor:
        return torch.tensor([row + [padding_value] * (length - len(row)) for row in rows], device=self.device)


def build_prefix_trees(
    sequences: Sequence[list[int]], group_keys: Sequence[object], *, max_shared_length: int
) -> Iterator[Tree]:
    """Merge the sequences that have equal `group_keys` and at most `max_shared_length` tokens.

    Attention is quadratic, so a tree is limited to about twice its longest sequence.
    """
    groups: dict[object, list[int]] = {}
    for member, key in enumerate(group_keys):
        groups.setdefault((key, member if len(sequences[member]) > max_shared_length else None), []).append(member)
    for members in groups.values():
        members.sort(key=sequences.__getitem__)
        max_tokens = 2 * max(len(sequences[member]) for member in members) + 256
        tree = Tree()
        for member in members:
            sequence = sequences[member]
            prefix_length = get_common_prefix_length(sequences[tree.members[-1]], sequence) if tree.members else 0
            if tree.members and (not prefix_length or len(tree.tokens) + len(sequence) - prefix_length > max_tokens):
                yield tree
                tree, prefix_length = Tree(), 0
            tree.add(member, sequence, prefix_length)
        yield tree

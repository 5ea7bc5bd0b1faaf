"""A transformers model in this process: causal to write or judge, encoder-decoder to judge."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch

from popl.language_models._interface import TOP_P, Passage, Prompt, Question, Replies, Reply, escape_control_tokens
from popl.language_models._prefix_tree import Tokens, compute_next_logits, get_cache_keyword, prefill_cache
from popl.language_models._weights import load_model
from popl.language_models.hub import REVISION_PATTERN, resolve_revision
from popl.language_models.torch_utils import generate_batches
from popl.support import InputError

_TOP_K = 64  # avoids sorting the whole vocabulary


class LocalModel:
    """`name` is a Hugging Face model or a directory. It is loaded on first use."""

    is_local = True

    def __init__(
        self, name: str, *, revision: str | None = None, exact: bool = False, trust_remote_code: bool = False
    ) -> None:
        self.name, self.exact, self._trust_remote_code = name, exact, trust_remote_code
        self._revision = revision
        # A commit or digest is not resolved again, so that a directory that has changed is an error.
        self._resolved = (name, revision) if revision and re.fullmatch(REVISION_PATTERN, revision) else None
        self._first_token_cache: dict[tuple[str, ...], list[list[int]]] = {}

    def resolve_revision(self) -> tuple[str, str]:
        self._resolved = self._resolved or resolve_revision(self.name, self._revision)
        return self._resolved

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        return load_model(*self.resolve_revision(), exact=self.exact, trust_remote_code=self._trust_remote_code)

    @cached_property
    def _control_token_pattern(self) -> re.Pattern[str]:
        tokens = [token.content for token in self._loaded[1].added_tokens_decoder.values() if token.special]
        return re.compile("|".join(map(re.escape, tokens)) or "(?!)")

    def count_tokens(self, text: str) -> int:
        text = escape_control_tokens(text, self._control_token_pattern)
        return len(self._loaded[1](text, add_special_tokens=False, verbose=False).input_ids)

    def get_max_question_tokens(self) -> int:
        model, tokenizer = self._loaded
        context_length = min(tokenizer.model_max_length, getattr(model.config, "max_position_embeddings", 0) or 1 << 20)
        return int(context_length) - len(self._encode_instruction("", "Answer:")) - 1

    def gives_log_probs(self) -> bool:
        return True

    def tells_apart(self, labels: Sequence[str]) -> bool:
        return all(self._find_first_tokens(tuple(labels)))

    def write(self, prompts: Sequence[Prompt]) -> Replies:
        self._require_causal()
        self._require_context(max(prompt.max_tokens for prompt in prompts) + 1)
        encoded, replies = {}, {}
        for row, prompt in enumerate(prompts):
            if prompt.document:
                tokens = self._loaded[1](prompt.document).input_ids
            else:
                tokens = self._encode_instruction(prompt.instruction, prompt.prefill)
            if message := self._describe_overflow(len(tokens) + prompt.max_tokens):
                replies[row] = Reply(refusal=message)
            else:
                encoded[row] = tokens
        with torch.inference_mode():
            replies |= self._generate({row: prompts[row] for row in encoded}, encoded) if encoded else {}
        yield replies  # in one group: rounding depends on the batch, so a resumed run must repeat all of it

    def weigh(self, questions: Sequence[Question]) -> Replies:
        model = self._loaded[0]
        prompts = [self._encode_instruction(question.text, "Answer:") for question in questions]
        self._require_context(max(map(len, prompts), default=0) + 1)
        compute_logits = _compute_decoder_logits if model.config.is_encoder_decoder else compute_next_logits
        replies = {}
        with torch.inference_mode(), torch.autocast(model.device.type, enabled=False):  # a trainer may be the caller
            for rows, logits in compute_logits(model, prompts):
                for row, log_probs in zip(rows, logits.float().log_softmax(-1).cpu(), strict=True):
                    spellings = self._find_first_tokens(questions[row].labels)
                    label_log_probs = [log_probs[tokens].logsumexp(0).item() for tokens in spellings]
                    replies[row] = Reply(log_probs=label_log_probs, prompt_tokens=len(prompts[row]), new_tokens=1)
        yield replies

    def read(self, passages: Sequence[Passage]) -> Replies:
        self._require_causal()
        (model, tokenizer), replies = self._loaded, {}
        texts = [tokenizer(f"\n{passage.text}\n").input_ids for passage in passages]
        self._require_context(max(map(len, texts), default=0))
        with torch.inference_mode():
            for rows, padded in _create_padded_batches(texts, model.device):
                tokens = padded.clamp(min=0)
                logits = model(input_ids=tokens[:, :-1], use_cache=False).logits
                for row, row_logits, targets in zip(rows, logits, tokens[:, 1:], strict=True):
                    losses = torch.nn.functional.cross_entropy(row_logits.float(), targets, reduction="none")
                    token_count = len(texts[row]) - 1
                    log_probs = (-losses[:token_count]).tolist()
                    replies[row] = Reply(log_probs=log_probs, prompt_tokens=token_count, tokens=texts[row][1:])
        yield replies

    def _require_causal(self) -> None:
        if self._loaded[0].config.is_encoder_decoder:
            raise InputError(f"{self.name} can judge but not write. Name a causal language model as the writer.")

    def _find_first_tokens(self, labels: tuple[str, ...]) -> list[list[int]]:
        """For each label, the tokens that start one of its spellings and no other label's."""
        if labels not in self._first_token_cache:
            tokenizer, start_sets = self._loaded[1], []
            for label in labels:
                cases = {label, label.lower(), label.capitalize()}
                encodings = tokenizer([space + case for case in cases for space in ("", " ")], add_special_tokens=False)
                starts = {tokens[0] for tokens in encodings.input_ids if tokens} - {tokenizer.unk_token_id}
                start_sets.append({token for token in starts if tokenizer.decode([token]).strip(" \ufffd")})
            label_counts = Counter(token for starts in start_sets for token in starts)
            self._first_token_cache[labels] = [
                sorted(token for token in starts if label_counts[token] == 1) for starts in start_sets
            ]
        return self._first_token_cache[labels]

    def _encode_instruction(self, instruction: str, prefill: str) -> Tokens:
        model, tokenizer = self._loaded
        instruction = escape_control_tokens(instruction, self._control_token_pattern)
        if model.config.is_encoder_decoder:
            return tokenizer(instruction).input_ids
        if tokenizer.chat_template is None:
            return tokenizer(f"{instruction}\n{prefill}").input_ids
        messages = [{"role": "user", "content": instruction}]
        chat = tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True, enable_thinking=False
        )
        return tokenizer(chat + prefill, add_special_tokens=False).input_ids

    def _describe_overflow(self, token_count: int) -> str:
        """Return an error message if `token_count` exceeds the context length, and otherwise an empty string."""
        context_length = getattr(self._loaded[0].config, "max_position_embeddings", None)
        if not context_length or token_count <= context_length:
            return ""
        return (
            f"A prompt and its reply need {token_count} tokens, but {self.name} takes {context_length}. "
            "Shorten the seeds, lower max_tokens or name another model."
        )

    def _require_context(self, token_count: int) -> None:
        if message := self._describe_overflow(token_count):
            raise InputError(message)

    def _generate(self, prompts: dict[int, Prompt], encoded: dict[int, Tokens]) -> dict[int, Reply]:
        """Decode all `prompts` together. Each row has its own random stream, and leaves the batch when it ends."""
        model, tokenizer = self._loaded
        end_tokens = {tokenizer.eos_token_id, *np.atleast_1d(model.generation_config.eos_token_id).tolist()}
        samplers = {row: _Sampler(prompt, encoded[row]) for row, prompt in prompts.items()}
        # Blank lines before a text do not end it.
        has_prefix = {row: bool(prompt.prefill.partition("\n")[2]) for row, prompt in prompts.items()}
        active_rows, replies = list(prompts), {}
        max_new_tokens = max(prompt.max_tokens for prompt in prompts.values())
        logits, cache, mask = prefill_cache(model, [encoded[row] for row in active_rows], max_new_tokens)
        while True:
            top = logits.float().topk(min(_TOP_K, logits.shape[1]))
            for row, scores, candidates in zip(
                active_rows, top.values.cpu().numpy(), top.indices.tolist(), strict=True
            ):
                prompt, tokens = prompts[row], samplers[row].append_token(candidates, scores)
                text = tokenizer.decode(tokens, skip_special_tokens=True)
                stop_index = text.find(prompt.stop, 0 if has_prefix[row] else len(text) - len(text.lstrip()))
                has_ended = tokens[-1] in end_tokens or stop_index >= 0
                if has_ended or len(tokens) == prompt.max_tokens:
                    text = prompt.prefill + (text[:stop_index] if stop_index >= 0 else text)
                    replies[row] = Reply(text, not has_ended, prompt_tokens=len(encoded[row]), new_tokens=len(tokens))
            if not (indices := _compact_rows([row not in replies for row in active_rows])):
                return replies
            if len(indices) < len(active_rows):
                cache.reorder_cache(index_tensor := torch.tensor(indices, device=model.device))
                active_rows, mask = [active_rows[index] for index in indices], mask[index_tensor]
            mask = torch.nn.functional.pad(mask, (0, 1), value=1)
            logits = model(
                input_ids=torch.tensor([samplers[row].tokens[-1:] for row in active_rows], device=model.device),
                attention_mask=mask,
                position_ids=mask.sum(1, keepdim=True) - 1,
                use_cache=True,
                **{get_cache_keyword(model): cache},
            ).logits[:, -1]


class _Sampler:
    """Nucleus sampling (Holtzman and others 2020) for one prompt, without the n-grams that it may not repeat."""

    def __init__(self, prompt: Prompt, prompt_tokens: Tokens) -> None:
        self.tokens: list[int] = []
        self._prompt, self._rng = prompt, np.random.default_rng(prompt.seed)
        size = prompt.no_repeat_ngram_size if prompt.document else 0
        self._ngrams = set(zip(*(prompt_tokens[start:] for start in range(size)), strict=False))

    def append_token(self, candidates: list[int], descending_logits: np.ndarray) -> list[int]:
        size = self._prompt.no_repeat_ngram_size
        prefix = tuple(self.tokens[1 - size :]) if size else ()
        indices = [index for index, token in enumerate(candidates) if (*prefix, token) not in self._ngrams] or [0]
        logits = descending_logits[indices]
        cumulative = np.exp((logits - logits[0]) / self._prompt.temperature).cumsum()
        nucleus_mass = cumulative[np.searchsorted(cumulative, TOP_P * cumulative[-1])]
        self.tokens.append(candidates[indices[np.searchsorted(cumulative, self._rng.random() * nucleus_mass)]])
        if size and len(self.tokens) >= size:
            self._ngrams.add(tuple(self.tokens[-size:]))
        return self.tokens


def _compact_rows(is_active: list[bool]) -> list[int]:
    """Return the indices of the active rows, with the last ones moved into the gaps so that the others need no copy."""
    active_count = sum(is_active)
    moved_indices = (index for index in range(active_count, len(is_active)) if is_active[index])
    return [index if is_active[index] else next(moved_indices) for index in range(active_count)]


def _create_padded_batches(prompts: Sequence[Tokens], device: torch.device) -> Iterator[tuple[list[int], torch.Tensor]]:
    """Yield the indices of prompts of similar length, and their tokens padded with -1."""
    for rows in generate_batches(list(map(len, prompts)), 768 if device.type == "cpu" else 4096, max_padding=0.3):
        tokens = [torch.tensor(prompts[row]) for row in rows]
        yield rows, torch.nn.utils.rnn.pad_sequence(tokens, batch_first=True, padding_value=-1).to(device)


def _compute_decoder_logits(model: Any, prompts: Sequence[Tokens]) -> Iterator[tuple[list[int], torch.Tensor]]:
    for rows, padded in _create_padded_batches(prompts, model.device):
        start = torch.full((len(rows), 1), model.generation_config.decoder_start_token_id, device=model.device)
        output = model(padded.clamp(min=0), attention_mask=padded >= 0, decoder_input_ids=start, use_cache=False)
        yield rows, output.logits[:, 0]

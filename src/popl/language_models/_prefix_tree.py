"""The forward pass of a causal model on many prompts, with each shared prefix computed once and no padding.

Prompts are merged into a tree of tokens. The model reads the tree as one sequence, under a mask that shows each token
only its ancestors.
"""

import inspect
from annotationlib import Format
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from transformers.cache_utils import Cache, DynamicCache, DynamicLayer

from popl.language_models.token_tree import Tree, get_common_prefix_length

Tokens = Sequence[int]

_MAX_TREE_TOKENS = 4096  # a tree of this size is closed even if its prompts share a long prefix


def build_trees(prompts: Sequence[Tokens], max_tokens: int) -> Iterator[Tree]:
    """Attention costs the square of a tree's size, so a full tree is closed unless the next prompt is mostly in it."""
    tree = Tree()
    for row in sorted(range(len(prompts)), key=lambda row: list(prompts[row])):
        shared = get_common_prefix_length(prompts[tree.members[-1]], prompts[row]) if tree.members else 0
        if len(tree.tokens) >= (max_tokens if shared <= len(prompts[row]) / 2 else _MAX_TREE_TOKENS):
            yield tree
            tree, shared = Tree(), 0
        tree.add(row, prompts[row], shared)
    if tree.members:
        yield tree


def _get_forward_parameters(model: Any) -> set[str]:
    """The names of the parameters of `model.forward`, whose annotations may name types that are not imported."""
    return set(inspect.signature(model.forward, annotation_format=Format.FORWARDREF).parameters)


def supports_trees(model: Any) -> bool:
    """Recurrent layers, sliding windows and ALiBi depend on a token's index in the sequence, which a tree changes."""
    return (
        {"position_ids", "logits_to_keep"} <= _get_forward_parameters(model)
        and model.config._attn_implementation == "sdpa"
        and not getattr(model.config, "alibi", False)
        and all(type(layer) is DynamicLayer for layer in DynamicCache(config=model.config).layers)
    )


def get_cache_keyword(model: Any) -> str:
    return "cache" if "cache" in _get_forward_parameters(model) else "past_key_values"


def _forward_trees(
    model: Any, prompts: Sequence[Tokens], *, use_cache: bool
) -> Iterator[tuple[Tree, torch.Tensor, Any]]:
    device = model.device
    for tree in build_trees(prompts, 160 if device.type == "cpu" else 2048):
        cache = DynamicCache() if use_cache else None
        logits = model(
            input_ids=torch.tensor([tree.tokens], device=device),
            position_ids=torch.tensor([tree.positions], device=device),
            attention_mask=torch.from_numpy(tree.visible(len(tree.tokens)))[None, None].to(device),
            logits_to_keep=torch.tensor([path[-1] for path in tree.paths], device=device),
            use_cache=use_cache,
            **{get_cache_keyword(model): cache},
        ).logits[0]
        yield tree, logits, cache


def compute_next_logits(model: Any, prompts: Sequence[Tokens]) -> Iterator[tuple[list[int], torch.Tensor]]:
    """Yield groups of indices into `prompts`, with the logits of their next token."""
    if supports_trees(model):
        for tree, logits, _ in _forward_trees(model, prompts, use_cache=False):
            yield tree.members, logits
    else:
        for row, prompt in enumerate(prompts):
            yield [row], model(input_ids=torch.tensor([prompt], device=model.device)).logits[:, -1]


class _PreallocatedLayer(DynamicLayer):
    """Keys and values in a preallocated buffer. DynamicLayer copies all of them for every new token."""

    def __init__(self, buffer: torch.Tensor, length: int) -> None:
        super().__init__()
        self.buffer, self.length, self.is_initialized = buffer, length, True  # (2, rows, heads, capacity, width)

    def update(self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        start, self.length = self.length, self.length + key_states.shape[2]
        self.buffer[0, :, :, start : self.length] = key_states
        self.buffer[1, :, :, start : self.length] = value_states
        return self.buffer[0, :, :, : self.length], self.buffer[1, :, :, : self.length]

    def get_seq_length(self) -> int:
        return self.length

    def reorder_cache(self, rows: Any) -> None:
        """Keep `rows`. Only those whose index changes are copied."""
        moved = (rows != torch.arange(len(rows), device=rows.device)).nonzero()[:, 0]
        self.buffer[:, moved] = self.buffer[:, rows[moved]]
        self.buffer = self.buffer[:, : len(rows)]


def prefill_cache(model: Any, prompts: Sequence[Tokens], max_new_tokens: int) -> tuple[torch.Tensor, Any, torch.Tensor]:
    """Return the next-token logits, a cache with space for `max_new_tokens`, and the mask of its left padding."""
    width = max(map(len, prompts))
    mask = torch.tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts], device=model.device)
    if not supports_trees(model):
        padded = torch.tensor([[0] * (width - len(prompt)) + list(prompt) for prompt in prompts], device=model.device)
        cache: Cache = DynamicCache(config=model.config)
        positions = (mask.cumsum(1) - 1).clamp(min=0)
        output = model(
            input_ids=padded, attention_mask=mask, position_ids=positions, **{get_cache_keyword(model): cache}
        )
        return output.logits[:, -1], cache, mask
    buffers: list[torch.Tensor] = []
    logits_by_row: dict[int, torch.Tensor] = {}
    for tree, logits, tree_cache in _forward_trees(model, prompts, use_cache=True):
        logits_by_row.update(zip(tree.members, logits, strict=True))
        paths = {row: torch.tensor(path) for row, path in zip(tree.members, tree.paths, strict=True)}
        for layer_index, layer in enumerate(tree_cache.layers):
            states = torch.cat([layer.keys, layer.values])
            if layer_index == len(buffers):
                buffers.append(
                    states.new_zeros(2, len(prompts), states.shape[1], width + max_new_tokens, states.shape[3])
                )
            for row, path in paths.items():
                buffers[layer_index][:, row, :, width - len(path) : width] = states[:, :, path]
    cache = Cache(layers=[_PreallocatedLayer(buffer, width) for buffer in buffers])
    return torch.stack([logits_by_row[row] for row in range(len(prompts))]), cache, mask

"""transformers models, whose features are the input of a sequence classifier's last layer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

from popl.features.text._models._base import UNLIMITED_LENGTH, Model, truncate_texts
from popl.features.text._settings import Checkpoint, Job
from popl.support import InputError


class Transformer(Model):
    last_layer_name: str | None = None  # None if transformers has no sequence classifier for this model

    def __init__(self, directory: Path, checkpoint: Checkpoint) -> None:
        super().__init__(directory, checkpoint)
        self._load_options: dict[str, Any] = {
            "pretrained_model_name_or_path": str(directory),
            "trust_remote_code": checkpoint.trust_remote_code,
        }
        self.config = AutoConfig.from_pretrained(**self._load_options)
        self.tokenizer = AutoTokenizer.from_pretrained(
            **self._load_options, truncation_side="left", padding_side="right"
        )
        max_positions = getattr(self.config.get_text_config(), "max_position_embeddings", None)
        self.max_length = min(max_positions or UNLIMITED_LENGTH, UNLIMITED_LENGTH)

    def save(self, directory: Path) -> None:
        """Omit a randomly initialized head, so that it is not loaded as a trained one."""
        module = self.module if self.head or self.last_layer_name is None else self.module.base_model
        module.save_pretrained(directory)
        self.tokenizer.save_pretrained(directory)

    def _load_weights(self, loader: Any, **options: Any) -> set[str]:
        """Load the weights, and return the names of those that are missing from the files."""
        safetensors_only = None if self._load_options["trust_remote_code"] else True
        module, loading_info = loader.from_pretrained(
            **self._load_options,
            **options,
            dtype=self.dtype,
            use_safetensors=safetensors_only,
            output_loading_info=True,
        )
        self.module = module.to(self.device).eval().requires_grad_(False)
        base_prefix = f"{module.base_model_prefix}." if module.base_model is not module else ""
        if missing_base_keys := [name for name in loading_info["missing_keys"] if name.startswith(base_prefix)]:
            raise InputError(f"The files of {self.name} are missing weights, such as {min(missing_base_keys)}.")
        return set(loading_info["missing_keys"])

    def _load_classifier(self) -> None:
        has_trained_head = any("ForSequenceClassification" in name for name in self.config.architectures or ())
        missing_keys = self._load_weights(
            AutoModelForSequenceClassification, **({} if has_trained_head else {"num_labels": 1})
        )
        self.last_layer_name, layer = [
            (name, layer) for name, layer in self.module.named_modules() if isinstance(layer, torch.nn.Linear)
        ][-1]
        if layer.out_features != self.module.config.num_labels or missing_keys - {f"{self.last_layer_name}.weight"}:
            raise InputError(f"{self.name} has no single linear head, so its last hidden state cannot be extracted.")
        self.width = layer.in_features
        if not missing_keys and layer.out_features <= 2:  # of two labels, the second is the positive class
            rows = layer.weight.cpu().double()  # Apple's GPUs have no float64
            self.head = (rows[0] if len(rows) == 1 else rows[1] - rows[0]).tolist()


class Classifier(Transformer):
    """A bidirectional reward model, such as BERT or DeBERTa. Its input is the prompt and the text as a pair."""

    kind = "classifier"

    def __init__(self, directory: Path, checkpoint: Checkpoint) -> None:
        super().__init__(directory, checkpoint)
        self._load_classifier()
        self.max_length = min(self.max_length, int(self.tokenizer.model_max_length))

    def compute_vectors(
        self, texts: list[str], prompts: list[str], job: Job
    ) -> tuple[torch.Tensor, Sequence[Sequence[int]]]:
        max_length = job.settings.max_length
        encodings = [self._tokenize_pair(text, prompt, max_length) for text, prompt in zip(texts, prompts, strict=True)]
        vectors = torch.empty((len(texts), self.width), dtype=torch.float32, device=self.device)
        layer_inputs: list[torch.Tensor] = []

        def run_batch(batch: list[int]) -> None:
            self.module(**self.tokenizer.pad([encodings[row] for row in batch], return_tensors="pt").to(self.device))
            vectors[batch] = layer_inputs.pop().float()

        tokens = [encoding["input_ids"] for encoding in encodings]
        layer = self.module.get_submodule(self.last_layer_name)
        with layer.register_forward_pre_hook(lambda _, arguments: layer_inputs.append(arguments[0])):
            self._run_batches(list(map(len, tokens)), run_batch, job)
        return vectors, tokens

    def _tokenize_pair(self, text: str, prompt: str, max_length: int) -> dict[str, list[int]]:
        """Tokenize within `max_length`, of which an eighth is reserved for the end of `prompt`."""
        tokenizer, segments = self.tokenizer, [prompt, text] if prompt else [text]
        encoding = tokenizer(*segments, verbose=False)
        if len(encoding["input_ids"]) > max_length:
            max_tokens = max_length - tokenizer.num_special_tokens_to_add(pair=bool(prompt))
            reserved_count = min(len(tokenizer.tokenize(prompt, verbose=False)), max_length // 8)
            segments, (text_ids,) = truncate_texts(tokenizer, [text], max_tokens - reserved_count, keeps_start=True)
            if prompt:
                max_prompt_tokens = max(max_tokens - len(text_ids), 1)
                segments = truncate_texts(tokenizer, [prompt], max_prompt_tokens, keeps_start=False)[0] + segments
            encoding = tokenizer(*segments, truncation=True, max_length=max_length)
        return dict(encoding)

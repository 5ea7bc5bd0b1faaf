"""Time and peak GPU memory of encoding, generation, judging and tuning, beside the plain library calls.

Usage: python benchmarks/gpu.py DIRECTORY JOB

The models have real shapes and random weights, and are written to DIRECTORY on first use (15 GB). The texts are random
words of one token each. So nothing is downloaded, and the figures say nothing about quality.
"""

import argparse
import gc
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path
from string import ascii_lowercase

import numpy as np
import polars as pl
import torch
import transformers
from peft import LoraConfig, get_peft_model
from sentence_transformers import SentenceTransformer
from tokenizers import Tokenizer, models, pre_tokenizers

import popl
from popl import qd
from popl.features.text import TextEncoder
from popl.language_models import Prompt, Question
from popl.methods.tuning._training import EncoderTrainer
from popl.preferences import Items

# Three letters and a space give about as many bytes for a token as English has.
WORDS = list(map("".join, product(ascii_lowercase, repeat=3)))
VOCABULARY = ["<pad>", "<unk>", "no", *WORDS, *(f"{word}." for word in WORDS)][:32000]  # explore needs sentence ends
SHAPES = {  # model type, hidden size, intermediate size, layers, heads, key-value heads
    "minilm": ("bert", 384, 1536, 6, 12, 12),
    "360m": ("llama", 960, 2560, 32, 15, 5),
    "7b": ("llama", 4096, 14336, 32, 32, 8),
}
rng = np.random.default_rng(0)


def create_model(directory: Path, shape: str) -> str:
    path = directory / shape
    if not path.exists():
        model_type, *sizes = SHAPES[shape]
        names = "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads"
        config = transformers.AutoConfig.for_model(
            model_type,
            **dict(zip(names, sizes, strict=True)),
            vocab_size=len(VOCABULARY),
            pad_token_id=0,
            eos_token_id=0,
        )
        config.max_position_embeddings = 256 if model_type == "bert" else 4096
        loader = transformers.AutoModel if model_type == "bert" else transformers.AutoModelForCausalLM
        with torch.device("cuda"):
            loader.from_config(config, dtype=torch.bfloat16).save_pretrained(path, max_shard_size="2GB")
        backend = Tokenizer(models.WordLevel({word: index for index, word in enumerate(VOCABULARY)}, "<unk>"))
        backend.pre_tokenizer = pre_tokenizers.Whitespace()
        transformers.PreTrainedTokenizerFast(
            tokenizer_object=backend, pad_token="<pad>", eos_token="<pad>", unk_token="<unk>"
        ).save_pretrained(path)
    return str(path)


def create_texts(count: int, min_words: int, max_words: int) -> list[str]:
    lengths = rng.integers(min_words, max_words + 1, count)
    return [" ".join(WORDS[index] for index in rng.integers(len(WORDS), size=length)) + " " for length in lengths]


def measure(title: str, function: Callable[[], object], repeat_count: int = 2) -> None:
    """Print the time of each call. The first includes kernel selection for new shapes."""
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    times = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        function()
        torch.cuda.synchronize()
        times.append(f"{time.perf_counter() - start:.2f}")
    print(f"{title}: {', '.join(times)} s; peak {torch.cuda.max_memory_allocated() / 1e9:.1f} GB", flush=True)


def benchmark_sentence(directory: Path) -> None:
    name, texts = create_model(directory, "minilm"), create_texts(20_000, 10, 200)
    items = Items(texts=pl.Series(texts))
    encoder = TextEncoder(name, cache=False).prepare(items)
    measure("MiniLM, popl", lambda: encoder.encode(items.texts)[:])
    model = SentenceTransformer(name, model_kwargs={"dtype": torch.bfloat16})
    for batch_size in 32, 256:
        measure(
            f"MiniLM, encode in batches of {batch_size}", lambda size=batch_size: model.encode(texts, batch_size=size)
        )


def benchmark_decoder(directory: Path) -> None:
    name, prompts, texts = create_model(directory, "7b"), create_texts(300, 50, 400) * 2, create_texts(600, 20, 200)
    items = Items(texts=pl.Series(texts), prompts=pl.Series(prompts))
    encoder = TextEncoder(name, cache=False).prepare(items)
    measure("7B features, popl", lambda: encoder.encode(items.texts, items.prompts)[:])
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModel.from_pretrained(name, dtype=torch.bfloat16, device_map="cuda")
    strings = sorted((prompt + text for prompt, text in zip(prompts, texts, strict=True)), key=len)

    @torch.inference_mode()
    def run_forward() -> None:
        for start in range(0, len(strings), 32):
            batch = tokenizer(strings[start : start + 32], padding=True, return_tensors="pt").to("cuda")
            model(**batch, use_cache=False).last_hidden_state[:, -1].float().cpu()

    measure("7B features, forward on sorted batches of 32 (peak includes popl's copy)", run_forward)


def benchmark_language_model(directory: Path, shape: str) -> None:
    local_model = qd.local_model(create_model(directory, shape))
    model, tokenizer = local_model._loaded
    documents = [" ".join(rng.permutation(examples)) for examples in [create_texts(3, 30, 60)] * 20]
    prompts = [Prompt("", document, max_tokens=80, seed=seed) for seed, document in enumerate(documents)]
    measure(f"{shape} generation, popl", lambda: list(local_model.write(prompts)))
    batch = tokenizer(documents, padding=True, padding_side="left", return_tensors="pt").to("cuda")
    sampling = {"do_sample": True, "temperature": 0.8, "top_p": 0.95, "top_k": 64, "max_new_tokens": 80}
    measure(f"{shape} generation, generate", lambda: model.generate(**batch, **sampling))
    texts = create_texts(200, 30, 120)
    strings = sorted((text + question for question in create_texts(3, 8, 12) for text in texts), key=len)
    measure(f"{shape} judging, popl", lambda: list(local_model.weigh([Question(s, ("no", "yes")) for s in strings])))

    @torch.inference_mode()
    def run_forward() -> None:
        for start in range(0, len(strings), 32):
            inputs = tokenizer(strings[start : start + 32], padding=True, padding_side="left", return_tensors="pt")
            model(**inputs.to("cuda"), use_cache=False, logits_to_keep=1).logits.float().log_softmax(-1).cpu()

    measure(f"{shape} judging, forward on sorted batches of 32", run_forward)
    axis = qd.Axis(name="mood", question="how sad", labels=("sad", "fun"))
    task = qd.Task(write="a text", quality="any fun", seeds=create_texts(3, 30, 60), axes=[axis], fluency=True)
    measure(
        f"{shape} explore, 40 evaluations",
        lambda: qd.explore(task, evaluations=40, writer=local_model, judge=local_model),
        1,
    )


def create_preferences(pair_count: int, word_count: int) -> popl.Preferences:
    chosen, rejected = (create_texts(pair_count, word_count * 3 // 4, word_count) for _ in range(2))
    return popl.read_preferences({"chosen": chosen, "rejected": rejected})


def benchmark_tuning(directory: Path, word_count: int) -> None:
    prefs = create_preferences(24, word_count)
    encoder = TextEncoder(create_model(directory, "7b"), cache=False).prepare(prefs.items)
    trainer, rows = EncoderTrainer(prefs, encoder, rng), np.arange(len(prefs))
    measure(f"7B tuning step, 48 texts of {word_count} tokens, popl", lambda: trainer.train_epoch(rows))
    measure("validation", lambda: trainer.compute_validation_loss(rows), 1)


def benchmark_peft(directory: Path, word_count: int) -> None:
    name = create_model(directory, "7b")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        name, num_labels=1, dtype=torch.bfloat16, device_map="cuda"
    )
    model.gradient_checkpointing_enable({"use_reentrant": False})
    model = get_peft_model(model, LoraConfig(r=16, lora_alpha=16, target_modules="all-linear", task_type="SEQ_CLS"))
    optimizer = torch.optim.AdamW([weight for weight in model.train().parameters() if weight.requires_grad], fused=True)
    texts = create_preferences(24, word_count).items.texts.to_list()
    batch = transformers.AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt").to("cuda")

    def run_step() -> None:
        with torch.autocast("cuda", torch.bfloat16):
            rewards = model(**batch, use_cache=False).logits.float()
        torch.nn.functional.softplus(rewards[24:] - rewards[:24]).mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    measure(f"7B tuning step, 48 texts of {word_count} tokens, peft with gradient checkpointing", run_step)


def benchmark_fit(directory: Path) -> None:
    """The chosen texts end with one of five words, so that tuning has something to learn."""
    chosen = [f"{text}{WORDS[index % 5]} " for index, text in enumerate(create_texts(96, 12, 16))]
    prefs = popl.read_preferences(
        {"chosen": chosen, "rejected": create_texts(96, 13, 17), "prompt": create_texts(96, 4, 8)}
    )
    encoder = TextEncoder(create_model(directory, "7b"), cache=False)
    measure("7B fit with tuning", lambda: popl.fit(prefs, encoder=encoder, tune=True, generations=20), 1)


JOBS: dict[str, Callable[[Path], None]] = {
    "sentence": benchmark_sentence,
    "decoder": benchmark_decoder,
    "explore-360m": lambda directory: benchmark_language_model(directory, "360m"),
    "explore-7b": lambda directory: benchmark_language_model(directory, "7b"),
    **{f"tuning-{count}": lambda directory, count=count: benchmark_tuning(directory, count) for count in (64, 1024)},
    **{f"peft-{count}": lambda directory, count=count: benchmark_peft(directory, count) for count in (64, 1024)},
    "fit": benchmark_fit,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("job", choices=JOBS, help="one for each process, so that peak memory is its own")
    options = parser.parse_args()
    print(torch.cuda.get_device_name())
    JOBS[options.job](options.directory)


if __name__ == "__main__":
    main()

"""popl's encoders beside SentenceTransformer.encode and a batched transformers loop, on HH-RLHF, with a cold cache."""

import tempfile
from functools import partial

import numpy as np
import torch
from _measure import Timing, create_parser, format_number, format_seconds, print_table, time_call
from sentence_transformers import SentenceTransformer
from transformers import AutoModel, AutoTokenizer

import popl
from popl.features.text import DEFAULT_MODEL, TextEncoder
from popl.preferences import Items

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PEER_BATCH_SIZE = 8
type Encoding = tuple[np.ndarray, Timing]


def time_popl(name: str, items: Items, precision: str) -> Encoding:
    with tempfile.TemporaryDirectory() as cache_directory:
        encoder = TextEncoder(name, precision=precision, cache=cache_directory).prepare(items)
        encoder.without_cache().encode(items.texts[:2], None if items.prompts is None else items.prompts[:2])
        return time_call(lambda: encoder.encode(items.texts, items.prompts)[:])


def time_sentence_transformer(name: str, items: Items, precision: str) -> Encoding:
    model = SentenceTransformer(name, model_kwargs={"dtype": precision})
    model.encode(items.texts[:2].to_list())
    return time_call(partial(model.encode, items.texts.to_list()))


def time_transformers_loop(name: str, items: Items, precision: str) -> Encoding:
    """The last token's hidden state, in batches of texts that are sorted by length."""
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="right")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model = AutoModel.from_pretrained(name, dtype=precision).to(DEVICE).eval()
    chats = [
        [*prompt, {"role": "assistant", "content": text}]
        for prompt, text in zip(items.prompts.to_list(), items.texts, strict=True)
    ]
    if tokenizer.chat_template:
        strings = tokenizer.apply_chat_template(chats, tokenize=False)
    else:
        strings = ["".join(f"{turn['role'].capitalize()}: {turn['content']}\n" for turn in chat) for chat in chats]

    @torch.inference_mode()
    def encode_rows(indices: np.ndarray) -> np.ndarray:
        features = np.zeros((len(strings), model.config.hidden_size), np.float32)
        for start in range(0, len(indices), PEER_BATCH_SIZE):
            rows = indices[start : start + PEER_BATCH_SIZE]
            batch = tokenizer([strings[row] for row in rows], padding=True, return_tensors="pt").to(DEVICE)
            states = model(**batch, use_cache=False).last_hidden_state
            features[rows] = states[torch.arange(len(rows)), batch["attention_mask"].sum(dim=1) - 1].float().cpu()
        return features

    order = np.argsort([len(ids) for ids in tokenizer(strings)["input_ids"]])
    encode_rows(order[:2])
    return time_call(partial(encode_rows, order))


def compare_encodings(encoding: Encoding, peer_encoding: Encoding) -> list[str]:
    (features, (_, seconds)), (peer_features, (_, peer_seconds)) = encoding, peer_encoding
    features = features[:, -peer_features.shape[1] :]  # a sentence model's first column is the text's length
    cosines = np.vecdot(*(rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (features, peer_features)))
    times = format_seconds(seconds), format_seconds(peer_seconds), format_number(peer_seconds / seconds)
    return [*times, f"{np.median(cosines):.4f}"]


def main() -> None:
    parser = create_parser(__doc__, needs_data=True)
    parser.add_argument("--sentence-pairs", type=int, default=150)
    parser.add_argument("--causal-pairs", type=int, default=12)
    parser.add_argument("--causal-model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--precisions", nargs="+", choices=["float32", "bfloat16"], default=["float32"])
    options = parser.parse_args()
    prefs = popl.read_preferences(options.data / "hh" / "test.jsonl.gz")
    prefs = prefs.take(np.random.default_rng(options.seed).permutation(len(prefs)))
    item_indices = np.column_stack([prefs.chosen, prefs.rejected])
    sentence_items = Items(texts=prefs.items.take(item_indices[: options.sentence_pairs].ravel()).texts)
    causal_items, rows = prefs.items.take(item_indices[: options.causal_pairs].ravel()), []
    for name, items, peer_name, time_peer in (
        (DEFAULT_MODEL, sentence_items, "`SentenceTransformer.encode`", time_sentence_transformer),
        (options.causal_model, causal_items, "a transformers loop", time_transformers_loop),
    ):
        for precision in options.precisions:
            cells = compare_encodings(time_popl(name, items, precision), time_peer(name, items, precision))
            rows.append([f"{name.split('/')[-1]}, {precision}, {len(items):,} texts", peer_name, *cells])
    print_table(["Encoding", "Peer", "Time: popl", "Peer", "Speed-up", "Median cosine of their features"], rows)


if __name__ == "__main__":
    main()

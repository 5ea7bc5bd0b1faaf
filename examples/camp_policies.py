"""Split comparisons by camp, and train one policy for each camp with TRL's DPOTrainer.

The comparisons are simulated: two people in three prefer a warm answer, and the others a brief one. Pooled DPO would
fit only the majority. Needs the text extra and `pip install trl`; downloads all-MiniLM-L6-v2 and SmolLM2-135M.
"""

import tempfile

import torch
from datasets import Dataset
from peft import LoraConfig
from trl import DPOConfig, DPOTrainer

import popl

TOPICS = ["bread", "knots", "tides", "chess", "compost", "bicycles", "glaciers", "violins"]
PROMPT = "Question: How do I learn about {}?\nAnswer:"
WARM, BRIEF = " Gladly! I would love to help with {}.", " Start with a book on {}."

rows = [
    {
        "annotator": person,
        "prompt": PROMPT.format(topic),
        "chosen": (WARM if person % 3 else BRIEF).format(topic),
        "rejected": (BRIEF if person % 3 else WARM).format(topic),
    }
    for person in range(24)
    for topic in TOPICS
]
prefs = popl.read_preferences(rows)
split = popl.fit(prefs).camps().split_preferences(prefs)


@torch.inference_mode()
def compute_warm_log_odds(trainer: DPOTrainer) -> float:
    """The policy's log odds of the warm answer over the brief one, on a topic that it was not trained on."""
    log_probabilities = []
    for style in WARM, BRIEF:
        text = PROMPT.format("owls") + style.format("owls")
        tokens = trainer.processing_class(text, return_tensors="pt").input_ids.to(trainer.model.device)
        log_probabilities.append(-trainer.model(tokens, labels=tokens).loss.item() * (tokens.shape[1] - 1))
    return log_probabilities[0] - log_probabilities[1]


margins = {}
for name, table in split.items():
    with tempfile.TemporaryDirectory() as output_directory:
        trainer = DPOTrainer(
            model="HuggingFaceTB/SmolLM2-135M",
            train_dataset=Dataset.from_polars(table),
            peft_config=LoraConfig(r=4, task_type="CAUSAL_LM"),
            args=DPOConfig(
                output_directory,
                max_steps=3,
                per_device_train_batch_size=2,
                learning_rate=2e-3,
                activation_checkpointing=False,
                save_strategy="no",
                report_to="none",
                use_cpu=not torch.cuda.is_available(),
                bf16=False,
            ),
        )
        initial_log_odds = compute_warm_log_odds(trainer)
        trainer.train()
        margins[name] = compute_warm_log_odds(trainer) - initial_log_odds
    print(f"{name}: {len(table)} rows. DPO changed the log odds of the warm answer by {margins[name]:+.1f}.")

"""Fit prompt/chosen/rejected rows, and use the fair reward for best-of-n reranking and for GRPO training.

The comparisons are simulated: half of the annotators prefer a warm answer, half a brief one, and none a rude one.
Needs the text extra and `pip install trl`; downloads all-MiniLM-L6-v2 and SmolLM2-135M.
"""

import tempfile

import torch
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

import popl
from popl.integrations import reward_function

TOPICS = ["bread", "knots", "tides", "chess", "compost", "bicycles", "glaciers", "violins"]
WARM, BRIEF, RUDE = " Gladly! I would love to help with {}.", " Start with a book on {}.", " Nobody cares about {}."
RANKINGS = [(WARM, BRIEF, RUDE), (BRIEF, WARM, RUDE)]

rows = [
    {
        "annotator": person,
        "prompt": f"Question: How do I learn about {topic}?\nAnswer:",
        "chosen": RANKINGS[person % 2][chosen_rank].format(topic),
        "rejected": RANKINGS[person % 2][rejected_rank].format(topic),
    }
    for person in range(12)
    for topic in TOPICS
    for chosen_rank, rejected_rank in [(0, 1), (0, 2), (1, 2)]
]
dataset = Dataset.from_list(rows)
crowd = popl.fit(popl.read_preferences(dataset))

candidates = [style.format("owls") for style in (RUDE, BRIEF, WARM)]
scores = crowd.score(candidates, by="fair", prompts="Question: How do I learn about owls?\nAnswer:")
print("Best of three:", candidates[scores.argmax()].strip())

with tempfile.TemporaryDirectory() as output_directory:
    trainer = GRPOTrainer(
        model="HuggingFaceTB/SmolLM2-135M",
        reward_funcs=reward_function(crowd, by="fair"),
        train_dataset=Dataset.from_dict({"prompt": dataset.unique("prompt")}),
        args=GRPOConfig(
            output_directory,
            max_steps=2,
            per_device_train_batch_size=4,
            num_generations=4,
            max_completion_length=8,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            use_cpu=not torch.cuda.is_available(),
            bf16=False,
        ),
    )
    trainer.train()
print("Fair reward at each step:", [round(step["reward"], 2) for step in trainer.state.log_history if "reward" in step])

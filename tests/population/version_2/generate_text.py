"""Write the version 2 text model and its scores. Run it with the last release that writes format version 2."""

import json
from pathlib import Path

import popl
from popl.support.model_file import FORMAT_VERSION

OUTPUT_DIRECTORY = Path(__file__).parent


def main():
    assert FORMAT_VERSION == 2
    rows = [
        {"prompt": f"How do I {task}?", "chosen": f"Gladly: {task} slowly.", "rejected": f"I will not {task}."}
        for task in ["swim", "knit", "bake"]
    ]
    popl.fit(popl.read_preferences(rows), "bradley-terry").save(path := OUTPUT_DIRECTORY / "text.popl")
    texts = ["Gladly: dive slowly.", "dive dive dive dive dive dive dive dive", ""]
    prompt = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "How do I dive?"}]
    scores = popl.load(path, precision="float32").score(texts, prompts=[prompt] * len(texts)).tolist()
    (OUTPUT_DIRECTORY / "text.json").write_text(json.dumps({"texts": texts, "prompt": prompt, "scores": scores}) + "\n")


if __name__ == "__main__":
    main()

import polars as pl

from popl.preferences import CONVERSATION, Items
from popl.report._charts import Name, Names


def test_numbered_item_is_described_by_attributes():
    table = pl.DataFrame({"wifi": [1.0, 0.0], "zoom": [0.0, 1.0], "price": [12500.0, 0.79], "make": ["Acme", "Bolt"]})
    names = Names(Items(ids=pl.Series(["7", "Bolt mini"]), attributes=table))
    assert names.get_name(0) == Name("Item 7", "wifi, price 12,500, make: Acme")
    assert names.get_name(1) == Name("Bolt mini", "zoom, price 0.79")


def test_prompt_is_shown_only_if_prompts_differ():
    texts = pl.Series(["Yes.", "No."])
    chats = pl.Series([[{"role": "user", "content": content}] for content in ("Tea?", "Milk?")], dtype=CONVERSATION)
    assert Names(Items(texts=texts, prompts=chats)).get_name(1) == Name("No.", "In reply to: Milk?")
    assert Names(Items(texts=texts, prompts=pl.Series(["Tea?"] * 2))).get_name(1) == Name("No.")

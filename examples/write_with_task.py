"""Write reviews of a cafe that differ in sentiment and length. A model judges one axis, and `len` measures the other.

The first run downloads two small models. Run it again with more evaluations to resume reviews.run.
"""

from popl import qd

task = qd.Task(
    write="a one-line review of a cafe",
    quality="Is this a review of a cafe?",
    axes=[
        qd.Axis(name="sentiment", question="What is its sentiment?", labels=["negative", "positive"], bins=4),
        qd.Axis(name="length", judge=len, labels=["short", "long"], bins=2),
    ],
    seeds=["Lovely cakes and the best coffee in town.", "The tea was cold and nobody smiled.", "Fine for a quick cup."],
    max_tokens=30,
    initial=10,
)
run = qd.explore(task, "reviews.run", evaluations=20, batch=10)

for elite in run.elites:
    cell = ", ".join(axis.describe(index) for axis, index in zip(run.axes, elite.cell, strict=True))
    print(f"{cell} ({elite.quality:.2f}): {elite.text}")
qd.write_table(qd.items_table(run), "reviews.csv")
print(f"{len(run.elites)} reviews are in reviews.csv, ready for `popl ask`.")

import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import popl
from popl.cli import app
from popl.population import Clustering, Members, RewardNormalization
from popl.report import _accuracy, write_report

NAMES = ["left best", "left good", "shared", "right good", "right best", "dull"]
UTILITIES = np.array([[4, 1, 2.5, -1, -3, -4], [-3, -1, 2.5, 1, 4, -4], [0, 0, -4, 0, 0, 5]])


def simulate_pairs(sizes=(20, 12), names=NAMES, answer_count=12):
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(sum(sizes)), answer_count)
    camp = np.repeat(np.arange(len(sizes)), sizes)[person]
    first = rng.integers(6, size=len(person))
    second = (first + rng.integers(1, 6, size=len(person))) % 6
    wins = UTILITIES[camp, first] - UTILITIES[camp, second] + rng.logistic(size=len(person)) > 0
    sides = {"chosen": np.where(wins, first, second), "rejected": np.where(wins, second, first)}
    columns = {side: pl.Series(names).gather(rows) for side, rows in sides.items()}
    group = np.where(person < 3, "tiny village", np.take(["north", "south", "isles"], camp))
    return pl.DataFrame({"annotator": [f"secret-{number}" for number in person], **columns, "group": group})


def create_true_crowd(prefs, sizes, verdict="camps", names=NAMES):
    """A population with the true utilities, so that the expected figures do not depend on a fit."""
    model = popl.fit(prefs.take(slice(0, 400)), "bradley-terry")
    features = model.recipe.encode(names)
    heads = np.linalg.lstsq(features.compute_rewards(np.eye(features.width)), UTILITIES[: len(sizes)].T)[0].T
    members = Members.from_heads(heads).with_weights(np.array(sizes, float))
    responsibilities = np.eye(len(sizes)) if verdict == "camps" else None
    evidence = {1: (0.0, 0.0), 2: (1.5, 0.2), 3: (1.4, 0.2)}
    clustering = Clustering.from_points(UTILITIES[: len(sizes)], members.weights, person_count=sum(sizes))
    clustering = replace(clustering, verdict=verdict, responsibilities=responsibilities, evidence=evidence)
    normalization = RewardNormalization.from_medians(members.compute_rewards(features))
    return replace(
        model, members=members, normalization=normalization, method="popl", clustering=clustering, training_summary=None
    )


@pytest.fixture(scope="module")
def evaluation():
    return popl.evaluate(popl.read_preferences(simulate_pairs()), "b-rex", baselines=["refit"], answers=[5], people=8)


@pytest.fixture
def create_report(tmp_path, evaluation):
    def write_true_report(sizes=(20, 12), verdict="camps", names=NAMES, answer_count=12, items=None, **options):
        clustering, diagnostics = options.pop("clustering", {}), options.pop("diagnostics", ())
        prefs = popl.read_preferences(simulate_pairs(sizes, names, answer_count), items=items)
        model = create_true_crowd(prefs, sizes, verdict, names)
        model = replace(model, clustering=replace(model.clustering, **clustering), diagnostic_rows=diagnostics)
        write_report(model, prefs, tmp_path / "report.html", evaluation=evaluation, **options)
        return tmp_path / "report.html"

    return write_true_report


def test_camp_sections_match_true_population(create_report, open_page, evaluation):
    page = open_page(create_report())
    assert page.inner_text("h1") == "These people fall into 2 camps"
    assert page.locator(".share").all_inner_texts() == ["62%", "38%"]
    assert page.locator(".card li:first-child .name").all_inner_texts() == ["left best", "right best"]
    assert page.locator(".pair").first.locator(".name").all_inner_texts() in (NAMES[:5:4], NAMES[4::-4])
    assert page.locator("#common .name").all_inner_texts() == ["shared"]
    assert page.locator("#fair .name").first.inner_text() == "shared"
    assert "There is no fair pick" in page.inner_text("#pick")  # the true crowd has no posterior
    assert sorted(page.locator("#slate .name").all_inner_texts()[:2]) == ["left best", "right best"]
    assert [page.locator(f".dots.c{camp} circle").count() for camp in (1, 2)] == [20, 12]
    assert f"{evaluation.row('bradley-terry')['accuracy']:.1%}" in page.inner_text("#accuracy")


def test_pair_marker_is_nearer_to_chosen_item(create_report, open_page):
    pair = open_page(create_report()).locator(".pair").first
    dots = {camp: pair.locator(f".c{camp} circle").bounding_box()["x"] for camp in (1, 2)}
    assert (dots[1] < dots[2]) == (pair.locator(".name").first.inner_text() == "left best")


@pytest.mark.parametrize("width", [360, 1200])
def test_item_names_are_escaped(create_report, open_page, hostile_texts, width):
    names = [hostile_texts[0], "left good", hostile_texts[1], "right good", hostile_texts[2], "dull"]
    page = open_page(create_report(names=names, title=hostile_texts[0]), width)
    assert page.title() == hostile_texts[0]
    assert page.locator("#injected, img, script").count() == 0
    assert page.locator(".card .name").first.inner_text() == hostile_texts[0]
    assert page.locator("#common .name").evaluate("name => getComputedStyle(name).direction") == "rtl"
    collapsed = page.locator(".card .long").first
    assert collapsed.bounding_box()["height"] < 300
    collapsed.locator("summary").click()
    assert collapsed.bounding_box()["height"] > 500
    assert collapsed.locator("span").inner_text() == hostile_texts[2]


def test_annotator_ids_only_on_request(create_report):
    page = create_report().read_text(encoding="utf-8")
    assert "secret-" not in page
    assert "tiny village" not in page
    assert "secret-7<" in create_report(ids=True).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("verdict", "heading", "has_groups"),
    [
        ("spread", "People differ, but not in clear camps", True),
        ("one", "These people form one camp", False),
        ("unconfirmed", "Camps cannot be confirmed", False),
    ],
)
def test_headline_follows_verdict(create_report, open_page, verdict, heading, has_groups):
    items = pl.DataFrame({"item": NAMES, "side": list("LLMRRM"), "fun": [2.0, 1, 2, 1, 2, -3]})
    page = open_page(create_report(verdict=verdict, items=items), 360)
    assert page.inner_text("h1") == heading
    assert page.locator("#camps .card").count() == 2 * has_groups
    assert ("ends of a spectrum" in page.inner_text(".lead")) == has_groups
    assert page.locator(".map").count() == page.locator("#common").count() == has_groups
    assert ("only the model\u2019s own uncertainty" in page.inner_text("#ranking")) != has_groups
    assert "does not decide the verdict" in page.inner_text("#evidence")
    # Each camp's range is 3 logits over `side`, in opposite directions, and 2.1 over `fun`.
    assert page.locator("#effects .chart .name").all_inner_texts() == ["side: M", "side: R", "fun"]


def test_unconfirmed_verdict_gives_reason(create_report):
    page = create_report(verdict="unconfirmed", clustering={"disagreement": (0.02, 0.2)}).read_text(encoding="utf-8")
    assert "<h1>Camps cannot be confirmed or ruled out</h1>" in page
    assert "There are not enough answers." in page


@pytest.mark.parametrize("verdict", ["camps", "spread", "one", "unconfirmed"])
def test_acquiescence_is_stated_once(create_report, verdict):
    page = create_report(verdict=verdict, clustering={"acquiescence_dominates": True}).read_text(encoding="utf-8")
    assert page.count("People differ mainly in how readily they say yes") == 1
    assert "There are 2 camps" not in page  # that sentence has every camp's share, however few people it has


@pytest.mark.parametrize(("r_hat", "ess", "has_note"), [(1.01, 300, False), (1.2, 300, True), (1.01, 40, True)])
def test_convergence_note_follows_diagnostics(create_report, r_hat, ess, has_note):
    page = create_report(diagnostics=(("first", 1.0, 500.0), ("second", r_hat, ess))).read_text(encoding="utf-8")
    assert ("Sampling had not converged" in page) == has_note
    assert (f"R-hat {r_hat:.2f}, least effective sample size {ess})" in page) == has_note


def test_interactions_follow_the_attributes_and_have_no_importance(tmp_path, open_page, evaluation):
    columns = {"side": list("LLMRRM"), "fun": [2.0, 1, 2, 1, 2, -3], "size": [1, 5, 2, 4, 3, 3]}
    prefs = popl.read_preferences(simulate_pairs(), items=pl.DataFrame({"item": NAMES} | columns))
    crowd = popl.fit(prefs, interactions=[("side", "fun"), ("fun", "size")], covariates=["group"], generations=20)
    write_report(crowd, prefs, tmp_path / "report.html", evaluation=evaluation, count=2)
    page = open_page(tmp_path / "report.html", 360)
    rows = page.locator("#effects .chart .row:not(.scale)").all()
    assert [row.locator(".name").inner_text() for row in rows[-3:]] == ["side x fun: M", "side x fun: R", "fun x size"]
    assert rows[-2].locator(".detail").inner_text() == "an interaction, per unit of fun, against L"
    assert [row.locator(".figure").last.inner_text() for row in rows[-3:]] == [""] * 3
    assert " x " not in " ".join(page.locator(".preference").all_inner_texts())
    assert "The model used group to predict tastes." in page.inner_text("#groups")


@pytest.mark.parametrize(("person_count", "selector"), [(40, "#ranking .overall b"), (6, "#ranking .counts b")])
def test_votes_are_ranked_by_approval(tmp_path, open_page, evaluation, person_count, selector):
    """With 6 people, two groups would be too small, so the page has one."""
    person, item = np.divmod(np.arange(person_count * 12), 12)
    utilities = UTILITIES[person % (2 if person_count > 6 else 1), item % 6]
    is_approved = utilities > np.random.default_rng(0).logistic(size=len(item))
    prefs = popl.read_preferences({"annotator": person, "item": np.take(NAMES, item % 6), "approved": is_approved})
    crowd = popl.fit(prefs, generations=20)
    write_report(crowd, prefs, tmp_path / "report.html", evaluation=evaluation, count=2)
    page = open_page(tmp_path / "report.html", 360)
    assert "Every item, by approval" in page.inner_text("#ranking")
    assert "win rate" not in page.inner_text("main").lower()
    assert page.locator("#group-count").count() == (person_count == 6)
    approvals = [int(text.removesuffix("%")) / 100 for text in page.locator(selector).all_inner_texts()]
    assert approvals == pytest.approx(crowd.ranking()["approval"].to_list(), abs=0.015)


def test_careless_people_are_counted_and_excluded(tmp_path, open_page, evaluation, monkeypatch):
    monkeypatch.setattr(_accuracy, "_MIN_SAMPLE_SIZE", 24)
    rng = np.random.default_rng(0)
    guesses = np.take(NAMES, [rng.permutation(6)[:2] for _ in range(8 * 60)])
    careless_rows = {
        "annotator": (np.arange(8 * 60) // 60).astype(str),
        "chosen": guesses[:, 0],
        "rejected": guesses[:, 1],
    }
    prefs = popl.read_preferences(
        pl.concat([simulate_pairs(answer_count=60).drop("group"), pl.DataFrame(careless_rows)])
    )
    write_report(popl.fit(prefs), prefs, tmp_path / "report.html", evaluation=evaluation)
    page = open_page(tmp_path / "report.html")
    assert "8 people seem to have guessed" in page.inner_text("#exclusions")
    assert page.locator(".dots circle").count() == 32
    assert "a sample of 24 people" in page.inner_text("#accuracy")


def test_file_size_with_ten_thousand_people(create_report):
    path = create_report((6000, 4000), answer_count=4, ids=True)
    assert path.read_text(encoding="utf-8").count("<title>secret-") == 10_000
    assert path.stat().st_size < 5e6


def test_unconnected_items_are_not_ranked(tmp_path, open_page):
    unconnected = pl.DataFrame({"chosen": ["island winner"] * 30, "rejected": "island loser"})
    prefs = popl.read_preferences(pl.concat([simulate_pairs().select("chosen", "rejected"), unconnected]))
    write_report(popl.fit(prefs, "bradley-terry"), prefs, tmp_path / "report.html")
    page = open_page(tmp_path / "report.html")
    assert sorted(page.locator("#ranking .chart .name").all_inner_texts()) == sorted(NAMES)
    assert sorted(page.locator("#unconnected .name").all_inner_texts()) == ["island loser", "island winner"]
    assert "cannot be measured" in page.inner_text("#accuracy")


@pytest.mark.parametrize("method", ["popl", "dpl-mean-variance"])
def test_accuracy_never_comes_from_training_rows(tmp_path, method):
    """With more features than rows, a model can memorize noise."""
    prefs = popl.Preferences.from_arrays(*np.random.default_rng(0).standard_normal((2, 120, 150)))
    model = popl.fit(prefs, method)
    write_report(model, prefs, tmp_path / "report.html")
    accuracies = re.findall(r"<td>(\d+\.\d)%", (tmp_path / "report.html").read_text(encoding="utf-8"))
    assert len(accuracies) == 2
    assert max(map(float, accuracies)) < 65 < 100 * (model.predict(prefs) > 0.5).mean()


def test_names_read_as_texts_match_the_model(tmp_path, evaluation):
    prefs = popl.read_preferences(simulate_pairs())
    as_texts = replace(prefs, items=replace(prefs.items, ids=None, texts=prefs.items.ids))
    write_report(create_true_crowd(prefs, (20, 12)), as_texts, tmp_path / "report.html", evaluation=evaluation)
    assert "left best" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_report_command_writes_page_and_validates_arguments(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    simulate_pairs((2, 2)).write_csv("pairs.csv")
    pl.DataFrame({"item": NAMES, "fun": [2.0, 1, 2, 1, 2, -3]}).write_csv("items.csv")
    prefs = popl.read_preferences("pairs.csv", items="items.csv")
    crowd = popl.fit(prefs, "paper", size=20, generations=3)
    crowd.save("crowd.popl")
    crowd.personalize(prefs.take([0])).save("me.popl")

    def run_command(arguments):
        return CliRunner().invoke(app, ["report", *arguments.split()])

    assert run_command("crowd.popl pairs.csv --items items.csv -o report.html").stdout == "Wrote report.html.\n"
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "fewer than 5 people" in page
    assert "left best" not in page
    run_command("crowd.popl pairs.csv --items items.csv -o report.html --ids")
    assert "paper method does not look for them" in (tmp_path / "report.html").read_text(encoding="utf-8")
    for arguments, message in [
        ("crowd.popl -o other.html", "Also give the comparisons"),
        ("crowd.popl pairs.csv -o other.html", "with --items"),
        ("crowd.popl pairs.csv --items items.csv -o items.csv", "also an input"),
        ("me.popl pairs.csv --items items.csv -o other.html", "one person's model"),
    ]:
        assert message in str(run_command(arguments).exception)
    assert not (tmp_path / "other.html").exists()


def test_rare_profile_values_are_pooled(create_report, open_page):
    cells = open_page(create_report((23, 12))).locator("#groups tr").all_inner_texts()[1:]
    assert [row.split("\t") for row in cells] == [["north", "20", "0"], ["All others", "under 5", "10"]]


def test_no_group_figures_without_ids(tmp_path):
    prefs = popl.read_preferences(simulate_pairs(answer_count=40).drop("annotator"))
    write_report(popl.fit(prefs, "bradley-terry"), prefs, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "tiny village" not in page
    assert "no figures for groups under" not in page


def test_other_data_is_refused(tmp_path):
    rows = simulate_pairs()
    crowd = popl.fit(popl.read_preferences(rows), "bradley-terry")
    write_report(crowd, popl.read_preferences(rows.reverse()), tmp_path / "report.html")
    for other in rows.filter(group="south"), simulate_pairs((12, 20)):
        with pytest.raises(popl.InputError, match="not what the model was fitted on"):
            write_report(crowd, popl.read_preferences(other), tmp_path / "report.html")


@pytest.fixture(scope="module")
def product_report(tmp_path_factory):
    """A report and model of simulated buyers of named products. The last of 30 features divides them."""
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("catalogue") / "report.html"
    features, person = rng.integers(2, size=(200, 30)), np.arange(80).repeat(30)
    first, second = rng.integers(200, size=(2, len(person)))
    differences = features[first] - features[second]
    wins = differences[:, -1] * np.where(person < 60, 5, -3) - differences[:, 0] > rng.logistic(size=len(person))
    names = [f"Thing {number} with a name that goes on {'and on ' * 40}to its end" for number in range(200)]
    pairs = {
        "chosen": np.take(names, np.where(wins, first, second)),
        "rejected": np.take(names, np.where(wins, second, first)),
    }
    items = {"item": names, "price": 10 + 5 * features[:, 0]} | {
        f"x{index}": features[:, index] for index in range(1, 30)
    }
    prefs = popl.read_preferences(pairs | {"annotator": person}, items)
    write_report(crowd := popl.fit(prefs), prefs, path)
    return path, crowd


def test_effects_chart_at_narrow_viewport(product_report, open_page):
    page, effects = open_page(product_report[0], 360), product_report[1].effects()
    assert page.locator("#pick").bounding_box()["y"] < 600
    assert page.locator(".preference > div").all_inner_texts() == ["want x29", "want no x29"]
    assert page.locator("#effects .chart .name").count() == 30
    name, _, effect, interval, willingness_to_pay, *_ = (
        page.locator("#effects .row")
        .nth(1)
        .evaluate("row => [...row.querySelectorAll('.item, .figure')].flatMap(cell => cell.innerText.split('\\n'))")
    )
    assert (name, effect) == ("x29", f"{effects['effect'][-1]:+.2f}")
    assert interval == f"{effects['low'][-1]:+.2f} to {effects['high'][-1]:+.2f}"
    assert float(willingness_to_pay) == pytest.approx(15, rel=0.3)
    page.locator("#leaderboard .rest > summary").click()
    assert page.locator("#leaderboard .item:visible").count() == 200


def test_moderately_long_names_print_in_full(product_report, open_page):
    page = open_page(product_report[0], 688)  # A4, less its margins
    page.emulate_media(media="print")
    count_clipped = "names => names.filter(name => name.scrollHeight > name.clientHeight + 1).length"
    assert page.locator(".long span").evaluate_all(count_clipped) == 0
    page.emulate_media(media="screen")
    assert page.locator(".long span").evaluate_all(count_clipped) > 0


def test_vote_counts_are_listed_with_each_statement(tmp_path, open_page, assert_accessible):
    person, item = np.divmod(np.arange(40 * 18), 18)
    approvals = np.array([[1, 1, 0], [1, 0, 1]])[(person >= 25) * 1, item // 6]
    votes = {"annotator": person, "item": [f"idea {index}" for index in item], "approved": approvals.astype(str)}
    prefs = popl.read_preferences(
        pl.DataFrame(votes).with_columns(pl.Series("approved", ["pass", *votes["approved"][1:]]))
    )
    write_report(popl.fit(prefs), prefs, tmp_path / "report.html")
    page = open_page(tmp_path / "report.html", 360)
    assert sorted(page.locator("#common .name").all_inner_texts()) == [f"idea {index}" for index in range(6)]
    assert "24 agree · 0 disagree · 1 pass" in page.inner_text("#common")
    # All twelve true gaps are equal, so any of the rows can be in the collapsed part of the list.
    assert page.text_content("#divides").count("0 agree · 15 disagree · 0 pass") == 6
    assert page.locator("#divides .name").count() == 12
    assert_accessible(page)


@pytest.mark.parametrize("width", [500, 1200])
def test_layout_in_firefox(product_report, firefox, width):
    firefox.set_window_size(width, 800)
    firefox.get(product_report[0].as_uri())
    assert firefox.execute_script("return document.documentElement.scrollWidth - innerWidth") <= 0
    assert firefox.find_element("css selector", "#summary").value_of_css_property("display") == "grid"
    dots = [dot.rect["x"] for dot in firefox.find_elements("css selector", "#effects circle")[:2]]
    assert dots[0] > dots[1] + 50


def test_long_texts_add_few_printed_pages(tmp_path, open_page, evaluation):
    def count_pages(prefix):
        """`prefix` starts the title, two names, an attribute, its levels, the profile values and the ids."""
        names = [prefix * (index in (0, 2)) + name for index, name in enumerate(NAMES)]
        pairs = simulate_pairs(names=names).with_columns(pl.col("group", "annotator").str.replace("^", prefix))
        prefs = popl.read_preferences(pairs, {"item": names, f"{prefix}side": [prefix + level for level in "LLMRRM"]})
        crowd = create_true_crowd(prefs, (20, 12), names=names)
        write_report(crowd, prefs, tmp_path / "report.html", evaluation=evaluation, title=prefix, ids=True)
        return len(re.findall(rb"/Type\s*/Page\b", open_page(tmp_path / "report.html").pdf()))

    short_count, *long_counts = map(count_pages, ["", "word " * 1000, "x\n" * 2500])
    assert short_count >= 2
    assert max(long_counts) <= 2 * short_count


@pytest.mark.parametrize("width", [360, 1200])
def test_crowd_page_is_accessible(create_report, open_page, assert_accessible, hostile_texts, width):
    names = [*hostile_texts, *NAMES[3:]]
    items = pl.DataFrame({"item": names, "side": list("LLMRRM"), "fun": [2.0, 1, 2, 1, 2, -3]})
    page = open_page(create_report((20, 12, 8), names=names, items=items, ids=True), width)
    page.locator("details").evaluate_all("elements => elements.forEach(element => element.open = true)")
    assert_accessible(page)

import json
import re

import numpy as np
import polars as pl
import pytest

import popl
from popl.design import create_answer_table, generate_design, read_specification
from popl.report import write_report

HOSTILE_BRAND = '</script><img src=x onerror="document.title=1">'
BRANDS, PRICES = ["Acme", "Bolt", HOSTILE_BRAND], [10, 20, 30, 40]
PERSON_COUNT = 120


def simulate_answers(study, compute_utilities, rng):
    """Answers to a designed study. `compute_utilities` takes the alternatives of every `annotator`'s tasks."""
    study = read_specification(study)
    design = generate_design(study)
    people = pl.DataFrame({"annotator": range(PERSON_COUNT), "version": np.arange(PERSON_COUNT) % 4 + 1})
    table = people.join(design, "version", maintain_order="left_right")
    table = table.with_columns(utility=compute_utilities(table) + rng.gumbel(size=len(table)))
    ranked = pl.col("alternative").sort_by("utility")
    responses = table.group_by("annotator", "version", "task", maintain_order=True).agg(
        best=ranked.last(), worst=ranked.first(), utility=pl.max("utility")
    )
    if study.none_label:
        responses = responses.with_columns(
            best=pl.col("best") * (responses["utility"] > rng.gumbel(size=len(responses)))
        )
    responses = responses.drop("utility", *["worst"] * (not study.is_maxdiff))
    return popl.read_preferences(create_answer_table(study, design, responses))


@pytest.fixture(scope="module")
def conjoint(tmp_path_factory):
    """The report, model and answers of a simulated study, in which Bolt's buyers are less price-sensitive."""
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("conjoint") / "report.html"
    brand_utilities = rng.normal([1.5, 1, 0.5], 1, (PERSON_COUNT, 3))

    def compute_utilities(table):
        brand = table["brand"].replace_strict(BRANDS, range(3)).to_numpy()
        slope = np.where(brand == 1, -0.04, -0.1)
        return brand_utilities[table["annotator"], brand] + slope * table["price"].to_numpy() + table["wifi"].to_numpy()

    study = {"attributes": {"brand": BRANDS, "wifi": [0, 1], "price": PRICES}, "none": True}
    study |= {"prohibited": [{"brand": "Acme", "price": 40}], "tasks": 10, "alternatives": 3, "versions": 4}
    prefs = simulate_answers(study | {"holdouts": 2}, compute_utilities, rng)
    crowd = popl.fit(prefs, interactions=[("brand", "price")])
    write_report(crowd, prefs, path)
    return path, crowd, prefs


def get_shares(page):
    return [float(text.removesuffix("%")) / 100 for text in page.locator("#shares td:nth-child(3)").all_inner_texts()]


def get_market(page):
    rows = [
        {
            "item": card.get_by_label("Name").input_value(),
            "brand": card.get_by_label("brand").input_value(),
            "wifi": int(card.get_by_label("wifi").input_value() == "yes"),
            "price": float(card.get_by_label("price").input_value()),
        }
        for card in page.locator("#products .card").all()
    ]
    return pl.DataFrame(rows)


def test_shares_match_simulate_market(conjoint, open_page):
    page, crowd, rng = open_page(conjoint[0]), conjoint[1], np.random.default_rng(1)
    for has_none in True, False, True, False:
        page.get_by_role("button", name="Add a product").click()
        page.get_by_label("People may choose none").set_checked(has_none)
        for card in page.locator("#products .card").all():
            card.get_by_label("brand").select_option(index=int(rng.integers(3)))
            card.get_by_label("wifi").select_option(index=int(rng.integers(2)))
            card.get_by_label("price").fill(str(rng.integers(10, 41)))
        expected = crowd.simulate_market(get_market(page), has_none)["share"].to_list()
        assert get_shares(page) == pytest.approx(expected, abs=0.01)


def test_keyboard_editing(conjoint, open_page, assert_accessible):
    page = open_page(conjoint[0], 360)
    initial_shares = get_shares(page)
    page.get_by_role("button", name="Add a product").press("Enter")
    page.keyboard.type("<b>Ours</b>")
    card = page.get_by_role("group", name="<b>Ours</b>")
    card.get_by_label("brand").select_option("Acme")
    card.get_by_label("price").fill("900")
    page.keyboard.press("Enter")
    assert card.get_by_label("price").input_value() == "40"
    assert "never showed" in card.locator(".warning").inner_text()
    expensive_share = get_shares(page)[3]
    page.keyboard.press("ArrowDown")
    assert card.get_by_label("price").input_value() == "30"
    assert not card.locator(".warning").inner_text()
    assert (share := get_shares(page)[3]) > expensive_share
    assert f"<b>Ours</b>: {share:.1%}" in page.get_by_role("status").text_content()
    assert page.locator("img, #market b").count() == 0
    assert_accessible(page)
    page.get_by_role("button", name="Remove <b>Ours</b>").press("Enter")
    assert page.locator(":focus").inner_text() == "Add a product"
    assert get_shares(page) == initial_shares
    for name in "AB":
        page.get_by_role("button", name=f"Remove Product {name}").click()
    assert page.get_by_role("button", name="Remove Product C").is_disabled()
    page.get_by_role("button", name="Start over").click()
    assert get_shares(page) == initial_shares


def test_static_sections_need_no_script(conjoint, browser, open_page):
    path, crowd, prefs = conjoint
    market = get_market(open_page(path))
    with browser.new_context(java_script_enabled=False) as context:
        (page := context.new_page()).goto(path.as_uri())
        assert not page.locator("#market").is_visible()
        assert page.locator("#pick, #slate, #ranking").count() == 0
        curve = crowd.sweep_attribute(market, "Product A", "price", none=True)
        assert page.locator("#demand-figures tr").all_inner_texts()[1:] == [
            f"{price:g}\t{share:.1%}\t{low:.0%} to {high:.0%}" for price, share, low, high in curve.rows()
        ]
        assert f"{crowd.simulate_market(market, True)['share'][0]:.1%}" in page.inner_text("#example .selected")
        error = crowd.evaluate_holdouts(prefs)["error"].abs().mean()
        assert page.locator("#holdouts b").first.inner_text() == f"{100 * error:.1f}"
        assert "To pay" in page.inner_text("#effects .scale")


def test_page_has_no_respondents_utilities(conjoint):
    path, crowd, prefs = conjoint
    data = json.loads(re.search(r'id="market-data">(.*?)</script>', path.read_text(encoding="utf-8"))[1])
    brand, wifi = (next(a["utilities"] for a in data["attributes"] if a["name"] == name) for name in ("brand", "wifi"))
    synthetic = np.column_stack([*brand[1:], wifi[1]])
    table = crowd.people(prefs).utilities()
    respondents = table.select(pl.col("^utility of brand = .*$"), "utility of wifi").to_numpy()[:, 1:]
    distances = abs(respondents[:, None] - synthetic).max(axis=2).min(axis=1)
    assert np.median(distances) > 0.03  # the page rounds to 0.01


def test_one_hot_columns_are_one_attribute(tmp_path, open_page):
    rng, columns = np.random.default_rng(0), ["canon", "sony", "nikon"]
    brand, price = np.divmod(np.arange(12), 4)
    items = {"item": range(12), **{name: 1 * (brand == index) for index, name in enumerate(columns)}, "price": price}
    pairs = np.array([rng.permutation(12)[:2] for _ in range(400)])
    order = np.argsort((price - brand)[pairs] + rng.gumbel(size=pairs.shape))
    chosen, rejected = np.take_along_axis(pairs, order, 1).T
    prefs = popl.read_preferences({"chosen": chosen, "rejected": rejected}, items)
    write_report(popl.fit(prefs, "bradley-terry"), prefs, tmp_path / "report.html")
    page = open_page(tmp_path / "report.html")
    assert page.locator("#products .card").first.locator("option").all_inner_texts() == columns
    importances = page.locator("#effects .row:not(.scale) > :last-child").all_inner_texts()
    assert sum(map(bool, importances)) == 2


def test_maxdiff_scores_and_turf(tmp_path, open_page, assert_accessible):
    rng, names = np.random.default_rng(0), [f"flavour {letter}" for letter in "abcdefghi"]
    utilities = rng.normal(np.linspace(2, -2, 9), 1.5, (PERSON_COUNT, 9))
    prefs = simulate_answers(
        {"items": names, "tasks": 6, "alternatives": 4, "versions": 4, "holdouts": 1},
        lambda table: utilities[table["annotator"], table["item"].replace_strict(names, range(9))],
        rng,
    )
    write_report(crowd := popl.fit(prefs, generations=30), prefs, tmp_path / "report.html")
    page, scores, turf = open_page(tmp_path / "report.html", 360), crowd.compute_maxdiff_scores(), crowd.compute_turf()
    for selector, table, number_format in ("#maxdiff", scores, "{:.1f}"), ("#turf", turf, "{:.0%}"):
        assert page.locator(f"{selector} .name").all_inner_texts() == table["item"].to_list()
        assert page.locator(f"{selector} .row:not(.scale) .figure").all_inner_texts() == [
            "{}\n{} to {}".format(*map(number_format.format, row[1:])) for row in table.rows()
        ]
    page.locator("#holdouts summary").click()
    assert page.locator("#holdouts .name:visible").count() == 4
    assert_accessible(page)


def test_simulator_in_firefox(conjoint, firefox):
    firefox.get(conjoint[0].as_uri())
    firefox.find_element("css selector", "#add").click()
    cells = firefox.find_elements("css selector", "#shares td:nth-child(3)")
    assert len(cells) == 5
    assert sum(float(cell.text.removesuffix("%")) for cell in cells) == pytest.approx(100, abs=0.3)

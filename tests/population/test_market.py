"""The market simulator, the product search and their commands, on simulated people with known coefficients."""

import io
import itertools
import json
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from scipy.special import softmax
from typer.testing import CliRunner

import popl
from popl.cli import app
from popl.features import AttributeLevels
from popl.population import _product_search, export_market, find_price_names

LEVELS = {"brand": ["acme", "bolt", "$c^$"], "battery": ["8h", "16h", "24h"], "wifi": [0, 1], "price": [10, 20, 30, 40]}
PRODUCTS = pl.DataFrame(itertools.product(*LEVELS.values()), list(LEVELS), orient="row")
MARKET = PRODUCTS[[13, 30, 68]].with_columns(product=pl.Series(["ours", "rival", "budget"]))


def encode_brands(products):
    return products.select(
        *((pl.col("brand") == brand).cast(int).alias(f"brand_{brand}") for brand in LEVELS["brand"]),
        pl.exclude("brand"),
    )


def sample_people(is_north, rng):
    """The columns are acme, bolt, hours of battery, wifi, price and the outside option."""
    means = np.where(is_north[:, None], [1.5, 0, 0.05, 1.5, -0.08, -0.5], [-1.5, 0.5, 0.05, -0.5, -0.08, -0.5])
    return rng.normal(means, [0.4, 0.4, 0.01, 0.5, 0.015, 0.5])


def compute_utilities(people, products):
    """(..., products + 1). The price matters less for bolt."""
    is_acme, is_bolt = ((products["brand"] == brand).to_numpy() for brand in ("acme", "bolt"))
    hours, prices = products["battery"].str.head(-1).cast(int), products["price"].to_numpy() * (1 - 0.4 * is_bolt)
    return np.column_stack([people[:, :5] @ [is_acme, is_bolt, hours, products["wifi"], prices], people[:, 5]])


def compute_true_shares(products, north_fraction=0.5):
    people = sample_people(np.arange(20_000) < 20_000 * north_fraction, np.random.default_rng(1))
    return softmax(compute_utilities(people, products), axis=1).mean(axis=0)


def simulate_answers(person_count, rng, product_weights=None):
    is_north, tasks = np.arange(person_count) % 2 == 0, np.arange(person_count * 10)
    offered_rows = np.array([rng.choice(len(PRODUCTS), 3, replace=False, p=product_weights) for _ in tasks])
    utilities = compute_utilities(sample_people(is_north, rng), PRODUCTS)[
        tasks[:, None] // 10, np.c_[offered_rows, -1 + 0 * tasks]
    ]
    choices = (utilities + rng.gumbel(size=utilities.shape)).argmax(axis=1)
    return PRODUCTS[offered_rows.ravel()].with_columns(
        respondent=tasks.repeat(3) // 10,
        task=tasks.repeat(3),
        choice=(choices[:, None] == np.arange(3)).ravel().astype(int),
        town=np.where(is_north, "north", "south").repeat(30),
    )


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory, answers = tmp_path_factory.mktemp("market"), simulate_answers(240, np.random.default_rng(0))
    prefs = popl.read_preferences(answers, columns={"profile": ["town"], "code": ["0:none"]})
    popl.fit(prefs, covariates=["town"], interactions=[("brand", "price")], generations=60).save(
        directory / "crowd.popl"
    )
    MARKET.write_csv(directory / "market.csv")
    return directory


@pytest.fixture(scope="module")
def crowd(directory):
    return popl.load(directory / "crowd.popl")


@pytest.fixture(scope="module")
def one_hot_crowd():
    """Its brand is three 0/1 columns, and hardly any task showed a battery of 24h."""
    weights = np.where(PRODUCTS["battery"] == "24h", 0.003, 1)
    answers = simulate_answers(120, np.random.default_rng(0), weights / weights.sum())
    return popl.fit(
        popl.read_preferences(encode_brands(answers.drop("town")), columns={"code": ["0:none"]}), generations=40
    )


def assert_shares_near(table, expected, person_count):
    """Within three standard errors, which are not much over those of a poll of `person_count` people."""
    widths = (table["high"] - table["low"]).to_numpy()
    assert (abs(table["share"].to_numpy() - expected) < 0.77 * widths).all()
    assert widths.max() < 1.25 * 1.96 / person_count**0.5


def test_share_intervals_cover_true_shares(crowd):
    table = crowd.simulate_market(MARKET, none=True)
    assert table.columns == ["item", "share", "low", "high"]
    assert table["item"].to_list() == ["ours", "rival", "budget", "(none)"]
    assert_shares_near(table, compute_true_shares(MARKET), 240)
    assert crowd.shares(MARKET, none=True).tolist() == table["share"].to_list()
    assert table["share"].sum() == pytest.approx(1)


def test_shares_are_independent_of_item_input_format(crowd, directory):
    expected = crowd.simulate_market(MARKET)
    forms = MARKET.to_dicts(), MARKET.to_dict(as_series=False), MARKET.to_pandas(), directory / "market.csv"
    for items in *forms, *(MARKET.rename({"product": name}) for name in ("item", "Name", "what we call it")):
        assert crowd.simulate_market(items).equals(expected)


def test_group_shares_match_true_shares(crowd):
    table, camps = crowd.simulate_market(MARKET, none=True, by="town"), crowd.camps().sides()
    assert_shares_near(table.filter(town="north"), compute_true_shares(MARKET, 1), 120)
    assert_shares_near(table.filter(town="south"), compute_true_shares(MARKET, 0), 120)
    by_camp = crowd.simulate_market(MARKET, none=True, by="camp")
    assert by_camp.filter(camp=camps[0].name).drop("camp").equals(camps[0].population.simulate_market(MARKET, True))
    north_camp = by_camp.filter(item="ours").sort("share")["camp"][-1]
    assert_shares_near(by_camp.filter(camp=north_camp), compute_true_shares(MARKET, 1), 120)


def test_monte_carlo_noise_does_not_widen_intervals(crowd):
    """With one draw repeated there is no posterior uncertainty, and only the noise is left."""
    posterior = crowd.posterior.select_draws(np.zeros(100, int))
    table = replace(crowd, posterior=posterior).simulate_market(MARKET)
    assert (table["high"] - table["low"]).max() < 0.008


def test_a_model_without_a_posterior_has_no_intervals(crowd):
    person = crowd.personalize(crowd.recipe.read_preferences(simulate_answers(1, np.random.default_rng(1))))
    for table in person.simulate_market(MARKET), person.optimize_product(MARKET), person.compute_turf(MARKET, 2):
        assert table["low"].is_null().all()
        assert table["high"].is_null().all()


def test_sweep_matches_simulate_market_and_is_smooth(crowd):
    table = crowd.sweep_attribute(MARKET, "Ours", "price", none=True)
    assert table["value"].to_list() == LEVELS["price"]
    for value, *expected in table.iter_rows():
        market = MARKET.with_columns(price=pl.when(product="ours").then(value).otherwise("price"))
        assert crowd.simulate_market(market, none=True).row(0)[1:] == pytest.approx(expected, abs=1e-5)
    curves = crowd.sweep_attribute(MARKET, "ours", "price", np.linspace(20, 30, 41))["share", "low", "high"].to_numpy()
    assert (np.diff(curves, axis=0) < 0).all()
    assert abs(np.diff(curves, 2, axis=0)).max() < 1e-4
    assert crowd.sweep_attribute(MARKET, "ours", "battery")["value"].to_list() == LEVELS["battery"]


def test_plot_renders_dollar_signs_literally(crowd, tmp_path):
    market = MARKET.with_columns(product=pl.Series([r"$\ours$", "b", "c"]))
    crowd.sweep_attribute(market, r"$\ours$", "brand", by="town", plot=tmp_path / "plot.svg")
    texts = {text.strip() for text in ElementTree.parse(tmp_path / "plot.svg").getroot().itertext()}
    assert {r"Share of $\ours$ by brand", "$c^$", "north"} <= texts


def test_minimum_slope_applies_to_shares_slate_and_ranking(crowd):
    """Half of the people ignore the price within its tested range."""
    heads = np.zeros((2, crowd.recipe.width), np.float32)
    heads[0, crowd.recipe.get_named_columns()["price"]], heads[:, crowd.recipe.get_named_columns()["wifi"]] = -1, 0.5
    pair = crowd.with_members(type(crowd.members).from_heads(heads))
    offers = pl.DataFrame(
        {"item": ["fair", "absurd"], "brand": "acme", "battery": "8h", "wifi": [0, 1], "price": [40, 2000]}
    )
    assert pair.shares(offers)[1] < 1e-6
    assert pair.slate(offers, 2).filter(item="absurd")["share"].item() == 0
    assert pair.ranking(offers).filter(item="absurd")["win_rate", "approval"].row(0) == pytest.approx((0, 0), abs=1e-4)
    assert pair.score(offers) == pytest.approx(pair.rewards(offers) @ pair.weights, rel=1e-4)


@pytest.fixture(scope="module")
def exhaustive_shares(crowd):
    markets = (pl.concat([product, MARKET.drop("product")]) for product in PRODUCTS.iter_slices(1))
    return PRODUCTS.with_columns(share=np.array([crowd.shares(market, none=True)[0] for market in markets]))


@pytest.mark.parametrize("is_enumerated", [True, False])
@pytest.mark.parametrize(
    ("options", "is_allowed", "unit_value"),
    [
        ({}, True, pl.col("price")),
        (
            {"objective": "share", "allowed": {"Brand": "ACME", "price": ["$20", 30]}},
            (pl.col("brand") == "acme") & pl.col("price").is_in([20, 30]),
            1,
        ),
        (
            {
                "objective": "profit",
                "unit_cost": 5,
                "costs": {"battery": {"24h": 9}, "wifi": 4},
                "prohibited": [{"brand": ["bolt"], "price": [30, 40]}],
            },
            (pl.col("brand") != "bolt") | (pl.col("price") < 30),
            pl.col("price") - 5 - 9 * (pl.col("battery") == "24h") - 4 * pl.col("wifi"),
        ),
    ],
)
def test_product_search_matches_exhaustive_search(
    crowd, exhaustive_shares, options, is_allowed, unit_value, is_enumerated, monkeypatch
):
    if not is_enumerated:
        monkeypatch.setattr(_product_search, "_MAX_COMBINATION_COUNT", 0)
        monkeypatch.setattr(_product_search, "_START_COUNT", 1)
    table, objective = crowd.optimize_product(MARKET, count=3, **options), options.get("objective", "revenue")
    expected = (
        exhaustive_shares.filter(is_allowed)
        .with_columns(value=pl.col("share") * unit_value)
        .sort("value", descending=True)[:3]
    )
    assert table[list(LEVELS)].rows() == expected[list(LEVELS)].rows()
    assert table[objective].to_numpy() == pytest.approx(expected["value"], rel=1e-4)


def test_product_with_rare_level_is_penalized(one_hot_crowd):
    table = one_hot_crowd.optimize_product(encode_brands(MARKET), "share", count=72)
    (absent_pair,) = one_hot_crowd.recipe.training_levels.absent_pairs  # the rare level never had one of the prices
    assert absent_pair["battery"] == "24h"
    assert table.filter(**absent_pair).is_empty()
    assert table.select(pl.sum_horizontal("^brand_.*$"))[:, 0].to_list() == [1] * (72 - 6)
    assert table.filter(pl.col("battery") != "24h")["penalty"].max() == 0
    assert table.filter(battery="24h")["penalty"].median() > 0.3
    assert not table["share"].is_sorted(descending=True)
    assert table.filter(penalty=0)["share"].is_sorted(descending=True)
    # A product ranks below one with a smaller share only because of its penalty.
    demoted = table.filter(pl.col("share") > pl.col("share").cum_min() + 0.01)
    assert demoted["battery"].unique().to_list() == ["24h"]


def test_one_hot_columns_form_one_attribute(one_hot_crowd):
    market = encode_brands(MARKET)
    table = one_hot_crowd.sweep_attribute(market, "ours", "brand", ["bolt", "acme"])
    assert table["share"][1] == pytest.approx(one_hot_crowd.shares(market)[0], abs=1e-5)
    effects = one_hot_crowd.effects().filter(attribute="brand")
    assert sorted(effects["level"]) == sorted(LEVELS["brand"])
    assert effects["effect"].sum() == pytest.approx(0, abs=1e-5)
    rebased = one_hot_crowd.effects(base={"brand": "bolt"}).filter(attribute="brand")
    assert rebased["effect"].to_numpy() == pytest.approx(
        effects["effect"] - effects.filter(level="bolt")["effect"], abs=1e-5
    )
    with pytest.raises(popl.InputError, match=r"'ours'.*exactly one"):
        one_hot_crowd.simulate_market(market.with_columns(brand_acme=0))


def test_effects_have_natural_order_base_level_and_spread_interval(crowd):
    table, rebased = crowd.effects(), crowd.effects(base={"Battery": "24H", "brand": "bolt"})
    assert table.filter(attribute="battery")["level"].to_list() == LEVELS["battery"]
    for attribute, base_level in ("battery", "24h"), ("brand x price", "bolt"):
        rows = table.filter(attribute=attribute)
        expected = rows["effect"] - rows.filter(level=base_level)["effect"]
        assert rebased.filter(attribute=attribute)["effect"].to_numpy() == pytest.approx(expected, abs=1e-5)
    low, high = table.filter(attribute="wifi")["spread_low", "spread_high"].row(0)
    assert abs((low + high) / 2 - np.hypot(1, 0.5)) < 0.77 * (high - low) < 0.6


def test_exported_sample_reproduces_shares(crowd):
    data, rng = json.loads(json.dumps(export_market(crowd))), np.random.default_rng(0)
    attributes = data["attributes"]
    assert len(data["interactions"]) == 1
    for _ in range(20):
        market = PRODUCTS[rng.choice(len(PRODUCTS), 3)]
        levels = [[attribute["levels"].index(level) for level in market[attribute["name"]]] for attribute in attributes]
        utilities = sum(
            np.array(attribute["utilities"])[row] for attribute, row in zip(attributes, levels, strict=True)
        )
        for pair in data["interactions"]:
            utilities += np.array(pair["utilities"])[tuple(levels[index] for index in pair["attributes"])]
        shares = softmax(np.vstack([utilities, data["none"]]), axis=0).mean(axis=1)
        assert shares == pytest.approx(crowd.shares(market, none=True), abs=0.01)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda crowd: crowd.simulate_market(MARKET.with_columns(brand=pl.lit("new"))), "never seen"),
        (lambda crowd: crowd.simulate_market(MARKET, by="age"), "--covariate age"),
        (lambda crowd: crowd.sweep_attribute(MARKET, "mine", "price"), "no items named 'mine'.*ours, rival"),
        (lambda crowd: crowd.sweep_attribute(MARKET, "ours", "colour"), "no attribute 'colour'"),
        (lambda crowd: crowd.sweep_attribute(MARKET, "ours", "battery", ["9h"]), "'9h'.*8h, 16h, 24h"),
        (lambda crowd: crowd.sweep_attribute(MARKET, "ours", "price", ["cheap"]), "cheap"),
        (lambda crowd: crowd.sweep_attribute(MARKET, "ours", "price", plot="plot.doc"), "plot.doc"),
        (lambda crowd: crowd.sweep_attribute(MARKET[:1], "ours", "price"), "Add competitors"),
        (lambda crowd: crowd.optimize_product(MARKET, "margin"), "'margin'"),
        (lambda crowd: crowd.optimize_product(MARKET, unit_cost=3), "only to the objective"),
        (lambda crowd: crowd.optimize_product(MARKET, "profit", costs={"battery": 3}), "given for each"),
        (lambda crowd: crowd.optimize_product(MARKET, price="brand"), "not an amount"),
        (lambda crowd: crowd.optimize_product(MARKET, allowed={"price": 99}), "outside the tested range, 10 to 40"),
        (lambda crowd: crowd.optimize_product(MARKET, allowed={"wifi": 0.5}), "not a tested level"),
        (lambda crowd: crowd.optimize_product(MARKET, prohibited=[{"wifi": [0, 1]}]), "is prohibited"),
        (lambda crowd: crowd.optimize_product(MARKET, allowed={"price": "cheap"}), "'cheap' is not one"),
        (lambda crowd: crowd.optimize_product(none=False), "Give competitors"),
        (lambda crowd: crowd.effects(base={"wifi": 1}), "no base level"),
    ],
)
def test_invalid_argument_raises_input_error(crowd, call, message):
    with pytest.raises(popl.InputError, match=message):
        call(crowd)


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ({"Price": [1, 2], "list price": [1, 2], "cost": [1, 2]}, ["Price"]),
        ({"travelCost": [1, 2], "welfare": [1, 2], "costume": [1, 2], "coffee": [1, 2]}, ["travelCost"]),
        ({"premium": [0, 1], "fare class": ["economy", "first"], "monthly_fees": ["$5", "free"]}, ["monthly_fees"]),
    ],
)
def test_price_attribute_is_detected_by_name_and_levels(levels, expected):
    assert find_price_names([AttributeLevels.from_values(*entry) for entry in levels.items()]) == expected


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_optimize_command_forwards_options(crowd, directory):
    lines = [f"{name} = {json.dumps(levels)}" for name, levels in LEVELS.items()]
    (design := directory / "design.toml").write_text(
        'prohibited = [{brand = "bolt", price = 40}]\n[attributes]\n' + "\n".join(lines)
    )
    options = ["--objective", "profit", "--cost", "battery=24h:9", "--cost", "wifi=4", "--allow", "battery=8h"]
    options += ["--allow", "battery=24h", "--prohibit", "wifi=1; price=30", "--design", design, "--no-none", "--json"]
    expected = crowd.optimize_product(
        MARKET,
        "profit",
        costs={"battery": {"24h": 9}, "wifi": 4},
        allowed={"battery": ["8h", "24h"]},
        prohibited=[{"wifi": 1, "price": 30}, {"brand": "bolt", "price": 40}],
        none=False,
    )
    assert (
        json.loads(run_command("optimize", directory / "crowd.popl", directory / "market.csv", *options))
        == expected.to_dicts()
    )


def test_sweep_command_rounds_shares_and_overwrites_only_sweep_plots(crowd, directory):
    arguments = "sweep", directory / "crowd.popl", directory / "market.csv", "ours", "price", "12.345", "--plot"
    for _ in range(2):
        table = pl.read_csv(io.StringIO(run_command(*arguments, directory / "plot.png")))
    share = crowd.sweep_attribute(MARKET, "ours", "price", [12.345])["share"].item()
    assert table["value", "share"].row(0) == (12.345, float(f"{share:.4g}"))
    (directory / "photo.png").write_bytes(b"\x89PNG")
    with pytest.raises(popl.InputError, match="--force"):
        run_command(*arguments, directory / "photo.png")

"""Simulated respondents answer a designed study, and a fit of the downloaded answers recovers their preferences."""

from collections import defaultdict
from itertools import cycle

import numpy as np
import polars as pl
from playwright.sync_api import expect
from scipy.special import softmax
from study_pages import (
    PHONE_VIEWPORT,
    assert_fits_viewport,
    click_button,
    expect_title,
    get_option_texts,
    open_page,
    press_key,
    wait_until_idle,
)

import popl

RESPONDENT_COUNT, BROWSER_RESPONDENT_COUNT = 100, 2
UTILITY_PER_DOLLAR, NONE_UTILITY = 0.04, -2.5
WILLINGNESS_TO_PAY = {"Aster": 0, "Boreal": 20, "Cirrus": -15, "basic": 0, "extended": 25}
CONJOINT = {
    "attributes": {"brand": ["Aster", "Boreal", "Cirrus"], "warranty": ["basic", "extended"], "price": [40, 60, 80]},
    "tasks": 8,
    "versions": 4,
    "none": True,
}
ITEM_UTILITIES = dict(zip("ABCDEFGH", np.linspace(2.8, -2.8, 8), strict=True))
MAXDIFF = {"items": [f"Feature {letter}" for letter in ITEM_UTILITIES], "tasks": 6, "alternatives": 4}


def download_table(page, button_name, directory):
    wait_until_idle(page)
    with page.expect_download() as download:
        page.get_by_role("button", name=button_name, exact=True).click()
    download.value.save_as(path := directory / download.value.suggested_filename)
    return path


class SimulatedCustomers:
    """Chooses by a multinomial logit, and records the chosen product of each task, or None.

    Independent noise would put the truth outside a correct 95% interval at one seed in twenty. So the respondents who
    see a task draw its uniform variates from distinct strata, and a miss indicates a bias.
    """

    def __init__(self):
        rng, stratum_count = np.random.default_rng(0), RESPONDENT_COUNT // CONJOINT["versions"]
        self.chosen_products = []
        self._variates = defaultdict(lambda: cycle((rng.permutation(stratum_count) + rng.random()) / stratum_count))

    def choose_product(self, products):
        """`products` are rows of brand, warranty and price. Return one's number from 1, or 0 for none."""
        products = tuple((brand, warranty, int(price)) for brand, warranty, price in products)
        surpluses = np.array([sum(map(WILLINGNESS_TO_PAY.get, levels)) - price for *levels, price in products])
        probabilities = softmax([NONE_UTILITY, *(UTILITY_PER_DOLLAR * surpluses)])
        number = int(np.searchsorted(probabilities.cumsum(), next(self._variates[products])))
        self.chosen_products.append((None, *products)[number])
        return number


def test_the_true_willingness_to_pay_is_inside_the_intervals(
    page, start_server, create_client, schedulers, tmp_path, assert_accessible
):
    customers, (address, study) = SimulatedCustomers(), start_server(CONJOINT)
    open_page(page, address)
    for index in range(BROWSER_RESPONDENT_COUNT):
        if index:
            click_button(page, "Start as a new person")
        for _ in range(CONJOINT["tasks"]):
            wait_until_idle(page)
            products = [card.locator("dd").all_text_contents() for card in page.locator(".card").all()]
            press_key(page, str(customers.choose_product(products)))
        expect_title(page, "Thank you")
    for _ in range(RESPONDENT_COUNT - BROWSER_RESPONDENT_COUNT):
        state = (respondent := create_client(address)).join()
        while question := state["question"]:
            products = zip(*(attribute["values"] for attribute in question["attributes"]), strict=True)
            state = respondent.answer(state, customers.choose_product(products) or "none").body

    schedulers[study].refit()
    page.set_viewport_size(PHONE_VIEWPORT)
    open_page(page, f"{address}/organiser#secret")
    expect(page.locator("#answer-count")).to_have_text("Open: 800 answers from 100 people")
    expect(page.get_by_role("navigation").get_by_role("button")).to_have_text(["Results", "Respondents"])
    expect(page.locator("#fit-note")).to_contain_text("From 800 answers")
    expect(page.locator("#effects").get_by_role("row", name="price")).to_contain_text("-0.0")
    assert_fits_viewport(page)
    assert page.locator("#effects").bounding_box()["width"] < PHONE_VIEWPORT["width"]
    assert_accessible(page)
    assert pl.read_csv(download_table(page, "Design", tmp_path))["version"].n_unique() == 4
    path = download_table(page, "Answers", tmp_path)
    downloaded_products = pl.read_csv(path).filter(choice=1).select(*CONJOINT["attributes"]).rows()
    assert downloaded_products == list(filter(None, customers.chosen_products))
    effects = popl.fit(popl.read_preferences(path)).effects(per="price")
    for level in "Boreal", "Cirrus", "extended":
        low, high = effects.filter(level=level).select("low", "high").row(0)
        assert low < WILLINGNESS_TO_PAY[level] < high
        assert high - low < 20


def test_maxdiff_scores_have_the_true_order(page, start_server, create_client, schedulers, tmp_path):
    def choose_best_and_worst(texts):
        utilities = np.array([ITEM_UTILITIES[text[-1]] for text in texts])
        best_index = int(np.argmax(utilities + rng.gumbel(size=len(texts))))
        utilities[best_index] = np.inf
        return best_index + 1, int(np.argmax(rng.gumbel(size=len(texts)) - utilities)) + 1

    def answer_maxdiff(respondent):
        state = respondent.join()
        while question := state["question"]:
            best, worst = choose_best_and_worst(question["options"])
            state = respondent.send("/api/answer", {"ticket": state["ticket"], "choice": best, "worst": worst}).body

    rng, (address, study) = np.random.default_rng(0), start_server(MAXDIFF)
    open_page(page, address)
    expected_best_items = []
    for _ in range(MAXDIFF["tasks"]):
        wait_until_idle(page)
        best, worst = choose_best_and_worst(texts := get_option_texts(page))
        expected_best_items.append(texts[best - 1])
        page.keyboard.type(f"{best}{worst}\n")
    expect_title(page, "Thank you")
    for _ in range(58):
        answer_maxdiff(create_client(address))

    schedulers[study].refit()
    open_page(page, f"{address}/organiser#secret")
    expect(page.get_by_role("rowheader")).to_have_text(MAXDIFF["items"])
    page.get_by_role("region", name="Effects").focus()
    answer_maxdiff(create_client(address))
    schedulers[study].refit()
    expect(page.locator("#fit-note")).to_contain_text("From 360 answers")
    expect(page.get_by_role("region", name="Effects")).to_be_focused()
    path = download_table(page, "Answers", tmp_path)
    answers = pl.read_csv(path).filter(annotator=study.store.get_design_answers()[0].name)
    assert answers.filter(best=1)["item"].to_list() == expected_best_items
    assert popl.fit(popl.read_preferences(path)).ranking()["item"].to_list() == MAXDIFF["items"]

"""The Adapt tab in a browser."""

import re

import numpy as np
from playwright.sync_api import expect

from adapt.runs.model import AdaptedModel
from shared.data.images import read_image
from tests.demos.browsing import (
    MARKUP,
    choose,
    control,
    open_tab,
    picture,
    press,
    slide,
    upload,
)

WORKING = "(id) => getComputedStyle(document.querySelector(id), '::after').content.includes('Working')"


def test_adapt_opens_a_run_and_explains_an_upload(page, home):
    model, path = AdaptedModel(home / "runs" / "two-digits"), min((home / "ink").glob("1*/*.png"))
    open_tab(page, "Adapt")
    choose(page, "Or open a run", "two-digits")
    summary, accuracy = page.locator("#adapt-summary"), model.results["accuracy"]
    expect(summary).to_contain_text(f"{accuracy['source_only']:.1f}% accuracy before")
    expect(summary).to_contain_text(f"{accuracy['mean']:.1f}% accuracy after")
    end = picture(page, "The features at t = 1.0")
    slide(page, "Time t", 0.3)
    assert not np.array_equal(picture(page, "The features at t = 0.3"), end)

    upload(page, "adapt-upload", path)
    explanation = model.explain(read_image(path))
    for heading, verdict in (("Before", explanation[0]), ("After", explanation[1])):
        section = page.get_by_role("region", name=heading)
        expect(section.locator("b")).to_have_text(verdict.prediction)
        expect(section.locator("figcaption")).to_have_text([near.label for near in verdict.neighbours])
    assert MARKUP in verdict.prediction and page.locator("#injected").count() == 0


def test_a_run_without_its_exhibit_still_predicts(page, home):
    open_tab(page, "Adapt")
    choose(page, "Or open a run", "bare")
    expect(page.locator("#adapt-features")).to_contain_text("without its map")
    upload(page, "adapt-upload", min((home / "ink").glob("1*/*.png")))
    after = page.get_by_role("region", name="After")
    expect(after.locator("b")).to_contain_text(MARKUP)
    expect(after.locator("img")).to_have_count(0)


def test_adapt_opens_unlabelled_features_from_the_keyboard(page):
    open_tab(page, "Adapt")
    control(page, "Or open a run").click()
    last = page.get_by_role("option", name="unlabelled")
    expect(last).to_be_visible()
    page.keyboard.press("End")
    expect(last).to_contain_class("active")
    page.keyboard.press("Enter")
    expect(page.locator("#adapt-summary")).to_contain_text("no labels")
    expect(page.locator("#adapt-summary")).not_to_contain_text("accuracy before")
    expect(page.locator("#adapt-upload")).to_be_hidden()


def test_a_run_chosen_while_another_loads_is_the_one_shown(page):
    open_tab(page, "Adapt")
    press(page, "Run the digits example")
    summary = page.locator("#adapt-summary")
    expect(summary).to_contain_text(re.compile("Extracting features|Fitting|Writing the report"))
    open_tab(page, "How it works")  # It has to wait its turn, and says so.
    page.wait_for_function(WORKING, arg="#toy-paths")
    open_tab(page, "Adapt")
    choose(page, "Or open a run", "two-digits")
    expect(summary).to_contain_text("of 12 predictions")
    expect(page.get_by_alt_text("The features at t")).to_be_visible()
    expect(summary).not_to_contain_text("of 898 predictions")
    assert page.get_by_text("Error", exact=True).count() == 0


def test_the_digits_example_gains_and_learns_from_a_label(page):
    open_tab(page, "Adapt")
    press(page, "Run the digits example")
    summary = page.locator("#adapt-summary")
    expect(summary).to_contain_text("of 898 predictions")
    before, after = map(float, re.findall(r"([\d.]+)%\s+accuracy", summary.inner_text()))
    assert after > before + 5
    press(page, "Try a random digit")
    expect(page.get_by_role("region", name="After").locator("b")).to_have_text(re.compile(r"^\d$"))

    expect(summary).to_contain_text("estimated without labels")
    control(page, "Label of picture 1").fill("77")
    page.keyboard.press("Enter")
    press(page, "Fit again with these labels")
    expect(page.locator("#adapt-refit")).to_contain_text("'77' is not a class; the nearest is '7'")
    control(page, "Label of picture 1").fill("")
    control(page, "Label of picture 1").click()
    page.get_by_role("option", name="no class").click()
    press(page, "Fit again with these labels")
    expect(page.locator("#adapt-refit")).to_contain_text("predictions changed by your labels")
    changed = int(page.locator("#adapt-refit b").first.inner_text())
    expect(page.get_by_role("region", name="Changed by your labels").locator("img")).to_have_count(
        min(changed, 24)
    )
    choose(page, "Or open a run", "unlabelled")
    expect(summary).to_contain_text("no labels")
    expect(page.locator("#adapt-review")).to_be_hidden()


def test_moved_images_and_a_moved_run_are_named(page, home):
    open_tab(page, "Adapt")
    (home / "ink").rename(home / "elsewhere")
    choose(page, "Or open a run", "two-digits")
    expect(page.locator("#adapt-summary [role=alert]")).to_contain_text("images have moved")
    (home / "elsewhere").rename(home / "ink")
    (home / "runs" / "two-digits").rename(home / "elsewhere")
    slide(page, "Time t", 0.6)
    expect(page.locator("#adapt-features [role=alert]")).to_contain_text("has moved since it was opened")
    (home / "elsewhere").rename(home / "runs" / "two-digits")

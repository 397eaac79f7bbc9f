"""The Generate and toy tabs, and what holds for the whole page."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from shared.generate.editing import edit, stitch
from shared.generate.opening import open_run
from tests.demos.browsing import (
    FIXTURES,
    PATIENCE,
    assert_shows,
    choose,
    control,
    faint_text,
    open_tab,
    photo,
    picture,
    press,
    slide,
)


def test_samples_and_the_edit_are_the_librarys(page):
    run = FIXTURES / "generation-1"
    open_tab(page, "Generate and edit")
    press(page, "Generate")
    assert_shows(page, "Seed 3", open_run(run).sample([3])[0])
    press(page, "Stitch and edit")
    expect(page.locator("#edit-result")).to_contain_text("needs two pictures")

    flow = open_run(run, "flow").using(steps=4)
    choose(page, "Model", re.compile("generation-1: flow$"))
    expect(control(page, "number input for Steps")).to_have_value("20")
    slide(page, "Steps", 4)
    control(page, "Seed").fill("7")
    press(page, "Generate")
    assert_shows(page, "Seed 10", flow.sample([10])[0])
    control(page, "Seed").fill("8")
    expect(page.locator("#generate-result")).to_contain_text("Press Generate")
    control(page, "Seed").fill("7")

    press(page, "Use two samples")
    press(page, "Stitch and edit")  # while they load
    assert_shows(page, "Stitched", stitch(*flow.sample([7, 8])))
    slide(page, "Keep", 0.7)
    expect(page.locator("#edit-result")).to_contain_text("Choose two pictures")
    press(page, "Stitch and edit")
    stitched = np.array(picture(page, "Stitched"))
    shrunk, mixed = edit(flow, stitched, [0.7], ["shrink", "mix"], seed=7)[:, 0]
    assert_shows(page, "Noise shrunk", shrunk)
    assert_shows(page, "Fresh noise mixed in", mixed)


def test_a_run_that_has_moved_gets_a_message(page, home):
    open_tab(page, "Generate and edit")
    (home / "runs" / "wanderer").rename(home / "elsewhere")
    choose(page, "Model", re.compile("wanderer: flow$"))
    expect(control(page, "number input for Steps")).to_have_value("20")
    press(page, "Generate")
    expect(page.locator("#generate-result [role=alert]")).to_contain_text("wanderer is not a run")


def test_the_toy_follows_its_sliders(page):
    open_tab(page, "How it works")
    expect(page.get_by_alt_text("Round 1, 50 steps")).to_be_visible()
    figures, steps = page.locator("#toy-paths"), control(page, "number input for Steps")
    steps.fill("")  # Emptied, and then out of range: the slider keeps its value, and then takes its limit.
    steps.blur()
    expect(steps).to_have_value("50")
    steps.fill("0")
    steps.press("Enter")
    expect(page.get_by_alt_text("Round 1, 1 step")).to_be_visible()
    expect(figures).to_contain_text(re.compile(r"[1-9]\.\d\d off the target.*0\.000 straightness", re.DOTALL))
    control(page, "range slider for Round").press("ArrowRight")
    expect(page.get_by_alt_text("Round 2, 1 step")).to_be_visible()
    expect(figures).to_contain_text(re.compile(r"0\.[01]\d off the target"))
    assert page.get_by_text("Error", exact=True).count() == 0


def test_every_tab_fits_a_phone(page):
    desktop = page.viewport_size
    page.set_viewport_size({"width": 390, "height": 800})
    for name in ("Translate", "Adapt", "Generate and edit", "How it works"):
        open_tab(page, name)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
    open_tab(page, "Translate")
    page.get_by_label("Example: chelsea").click()
    expect(page.locator("#translate-result")).to_be_in_viewport(ratio=0.5)
    page.set_viewport_size(desktop)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_is_readable(page, scheme):
    page.evaluate("(dark) => document.body.classList.toggle('dark', dark)", scheme == "dark")
    for name in ("Translate", "Adapt", "Generate and edit", "How it works"):
        open_tab(page, name)
        assert faint_text(page) == []
    page.evaluate("document.body.classList.remove('dark')")


def test_only_the_apps_own_files_are_served_or_read(page, app, home):
    private = photo(home / "private.jpg", 4)
    cache = next((home / "tmp").glob("straightflow-demo-*/served"))
    api = f"{app.address}gradio_api"
    assert page.request.get(f"{api}/file={photo(cache / 'own.jpg', 5)}").ok
    for name in (private, "private.jpg", f"{cache}/..%2F..%2F..%2Fprivate.jpg", app.address):
        assert page.request.get(f"{api}/file={name}").status == 403

    def call(name, *data):
        event = page.request.post(f"{api}/call/{name}", data={"data": data}).json()["event_id"]
        return page.request.get(f"{api}/call/{name}/{event}", timeout=PATIENCE).text()

    own, others = (
        {"path": str(path), "meta": {"_type": "gradio.FileData"}} for path in (cache / "own.jpg", private)
    )
    assert "event: complete" in call("explain", "two-digits", own)
    assert "event: error" in call("explain", "two-digits", others)
    assert "event: error" in call("explain", str(home / "runs" / "two-digits"), own)


def test_nothing_is_tracked_or_answered_under_another_name(page, app):
    assert not page.request.get(f"{app.address}config").json()["analytics_enabled"]
    for route in ("monitoring", "gradio_api/runs"):
        assert not page.request.get(app.address + route).ok
    assert page.request.get(app.address, headers={"Host": "other.test"}).status == 400

"""The Translate tab in a browser."""

import re

import numpy as np
import pytest
from PIL import Image, ImageOps
from playwright.sync_api import expect

from demos.app import limits
from demos.app.examples import EXAMPLES
from evals.metrics.identity import identity_scores
from shared.data.images import read_image
from shared.reports.pages import data_uri
from tests.demos.browsing import (
    CAT,
    MARKUP,
    assert_shows,
    await_translation,
    choose,
    control,
    open_tab,
    photo,
    picture,
    press,
    slide,
    translate,
    upload,
)
from translate.model import Translator

COPY = """async (uri) => {
  const picture = await (await fetch(uri)).blob();
  await navigator.clipboard.write([new ClipboardItem({ "image/png": picture })]);
}"""


@pytest.fixture(scope="module")
def cat2dog():
    return Translator.open("cat2dog")


def test_an_upload_shows_the_librarys_translation(page, cat2dog, tmp_path):
    open_tab(page, "Translate")
    expect(control(page, "Model")).to_have_value("cat2dog")
    expect(page.get_by_text("finds one subject")).to_contain_text(f"{cat2dog.size} px")
    path = photo(tmp_path / "phone.jpg", 0)
    translate(page, path)
    expected = cat2dog(read_image(path))
    assert_shows(page, "Output", expected.image)
    ssim = identity_scores(expected.frames[:1], expected.frames[1:])["ssim"]
    expect(page.locator("#translate-result")).to_contain_text(re.compile(rf"1 evaluation\s+{ssim:.2f} SSIM"))

    page.get_by_label("Compare input and output").fill("20")
    expect(page.locator(".compare .over")).to_have_css("clip-path", re.compile("80%"))
    with page.expect_download() as download:
        page.get_by_text("Download the PNG").click()
    assert np.array_equal(Image.open(download.value.path()), picture(page, "Output"))


def test_strength_another_one_and_a_drawn_box_change_the_result(visit, cat2dog, tmp_path):
    page, path = visit(), photo(tmp_path / "cat.jpg", 1)
    translate(page, path)
    page.locator(".boxed").hover()
    area = page.locator(".boxed").bounding_box()
    page.mouse.move(area["x"] + area["width"] / 4, area["y"] + area["height"] / 4)
    page.mouse.down()
    page.mouse.move(area["x"] + area["width"] * 3 / 4, area["y"] + area["height"] * 3 / 4)
    page.mouse.up()
    box = [int(side) for side in page.locator("#translate-box input").input_value().split()]
    assert box == pytest.approx([140, 120, 420, 360], abs=4)
    slide(page, "Strength", 0.5)
    press(page, "Another one")
    expect(control(page, "Seed")).to_have_value("1")
    control(page, "Animate the path").click()
    assert picture(page, "The path").is_animated
    assert_shows(
        page, "Output", cat2dog(read_image(path), strength=0.5, seed=1, box=box, trajectory=True).image
    )

    Image.new("RGB", (90, 60), "teal").save(tmp_path / "empty.png")
    upload(page, "translate-upload", tmp_path / "empty.png")
    expect(page.locator("#translate-result [role=alert]")).to_contain_text("Found no cat here")
    control(page, "dog → cat").click()
    expect(page.get_by_text("It finds one")).to_contain_text("Turns dog into cat")
    page.close()


def test_the_example_the_clipboard_and_the_webcam_translate(page, cat2dog):
    open_tab(page, "Translate")
    page.get_by_label("Example: chelsea").click()
    await_translation(page, "image")
    assert_shows(page, "Output", cat2dog(CAT).image)

    box, pasted = page.locator("#translate-upload"), ImageOps.mirror(CAT)
    page.evaluate(COPY, data_uri(pasted))
    box.get_by_label("Paste from clipboard").click()
    await_translation(page, "clipboard")
    assert_shows(page, "Output", cat2dog(pasted).image)

    box.get_by_label("Capture from camera").click()
    expect(page.locator("#translate-result")).to_contain_text("Upload, paste")
    box.get_by_text("Click to Access Webcam").click()
    page.wait_for_function("document.querySelector('#translate-upload video').readyState > 1")
    box.get_by_label("capture photo").click()
    expect(page.locator("#translate-result [role=alert]")).to_contain_text("Found no cat here")
    box.get_by_label("Upload file").click()


def test_bad_uploads_get_a_message_and_the_page_goes_on(page, tmp_path):
    open_tab(page, "Translate")
    good = photo(tmp_path / "good.jpg", 1)
    (tmp_path / "notes.png").write_text("not a picture")
    (tmp_path / "cut.jpg").write_bytes(good.read_bytes()[:3000])
    Image.new("1", (1000 * limits.MEGAPIXELS + 1, 1000)).save(tmp_path / "vast.png")
    for name, cause in {"notes.png": "damaged", "cut.jpg": "truncated", "vast.png": "megapixels"}.items():
        upload(page, "translate-upload", tmp_path / name)
        expect(page.locator("#translate-result [role=alert]")).to_contain_text(re.compile(f"{name}.*{cause}"))
    (tmp_path / "heavy.png").write_bytes(bytes(limits.UPLOAD_MEGABYTES * 2**20 + 1))
    upload(page, "translate-upload", tmp_path / "heavy.png")
    expect(page.get_by_text(re.compile(f"{limits.UPLOAD_MEGABYTES}.* MB", re.I)).nth(1)).to_be_visible()
    translate(page, good)


def test_two_visitors_get_their_own_results(page, visit, cat2dog, home, tmp_path):
    """The second also tries all that a run with every stage offers."""
    other, run = visit(), home / "runs" / MARKUP
    open_tab(page, "Translate")
    choose(other, "Model", MARKUP)
    expect(other.get_by_text("It changes the whole")).to_contain_text(f"Turns {MARKUP} into")
    mine, theirs = photo(tmp_path / "mine.jpg", 2), photo(tmp_path / "theirs.jpg", 3)
    upload(page, "translate-upload", mine)
    translate(other, theirs)
    await_translation(page, "mine")
    distilled, flow = Translator.open(run), Translator.open(run, "flow")
    given = read_image(theirs)
    assert_shows(page, "Output", cat2dog(read_image(mine)).image)
    assert_shows(other, "Output", distilled(given).image)

    result = other.locator("#translate-result")
    control(other, "Flow").click()
    expect(result).to_contain_text("100 evaluations")
    (run / "flow.safetensors").unlink()  # A model loads once, so its file may now be empty.
    (run / "flow.safetensors").touch()
    slide(other, "Steps", 3)
    expect(result).to_contain_text("3 evaluations")
    other.get_by_label(f"→ {MARKUP}").click()
    control(other, "Animate the path").click()
    expect(other.get_by_alt_text("The path")).to_be_visible()
    control(other, "One step beside 100").click()
    assert_shows(other, "Flow, 100 steps", flow(given, 100, reverse=True).frames[-1])
    assert_shows(other, "Flow, 1 step", flow(given, 1, reverse=True).frames[-1])
    assert_shows(other, "Output", flow(given, 3, reverse=True).image)
    assert picture(other, "The path").is_animated
    assert other.locator("#injected").count() == 0
    other.close()


def test_a_picture_is_replaced_by_a_click_or_a_paste(page, tmp_path):
    open_tab(page, "Translate")
    translate(page, photo(tmp_path / "first.jpg", 6))
    with page.expect_file_chooser() as chooser:
        page.locator("#translate-upload .image-frame").click()
    chooser.value.set_files(photo(tmp_path / "second.jpg", 7))
    await_translation(page, "second")
    page.evaluate(COPY, data_uri(CAT))
    page.keyboard.press("Control+V")
    await_translation(page, "image")


def test_each_example_brings_its_model(visit):
    page = visit()
    for example in reversed(EXAMPLES):
        expected = Translator.open(example.model)(example.photo).image
        page.get_by_label(f"Example: {example.name}").click()
        expect(control(page, "Model")).to_have_value(example.model)
        expect(page.get_by_alt_text("Output")).to_have_js_property("naturalWidth", example.photo.width)
        assert_shows(page, "Output", expected)
    page.close()

"""The Translate tab in a browser."""

import re
from functools import partial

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
from translate.core.photos import cut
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
    expect(page.get_by_text("finds the subject")).to_contain_text(f"{cat2dog.record.size} px")
    path = photo(tmp_path / "phone.jpg", 0)
    translate(page, path)
    expected = cat2dog(read_image(path))
    assert_shows(page, "Download", expected.image)
    ends = read_image(path), Image.fromarray(expected.image)
    ssim = identity_scores(*(cut(end, expected.box.within(end), 256, 256)[None] for end in ends))["ssim"]
    expect(page.locator("#translate-result")).to_contain_text(re.compile(rf"1 evaluation\s+{ssim:.2f} SSIM"))

    area = page.locator(".compare").bounding_box()
    page.mouse.move(area["x"] - 10, area["y"] + area["height"] / 2)  # the left half of the handle
    page.mouse.down()
    page.mouse.move(area["x"] + area["width"] / 2, area["y"] + area["height"] / 2, steps=3)
    page.mouse.up()
    expect(page.locator(".compare .over")).to_have_css("clip-path", re.compile("(49|50|51)%"))
    with page.expect_download() as download:
        page.get_by_text("Download the picture").click()
    assert np.array_equal(Image.open(download.value.path()), picture(page, "Download"))


def test_strength_another_one_and_a_drawn_box_change_the_result(visit, cat2dog, tmp_path):
    page, path = visit(), photo(tmp_path / "cat.jpg", 1)
    translate(page, path)
    page.locator(".boxed").hover()
    area = page.locator(".boxed").bounding_box()
    page.mouse.move(area["x"] + area["width"] / 4, area["y"] + area["height"] / 4)
    page.mouse.down()
    page.mouse.move(area["x"] + area["width"] * 3 / 4, area["y"] + area["height"] * 3 / 4)
    page.mouse.up()
    expect(page.locator("#translate-box input")).not_to_have_value("")
    box = [int(side) for side in page.locator("#translate-box input").input_value().split()]
    assert box == pytest.approx([140, 120, 420, 360], abs=4)
    slide(page, "Strength", 0.5)
    press(page, "Another one")
    expect(control(page, "Seed")).to_have_value("1")
    control(page, "Animate the path").click()
    assert picture(page, "The path").is_animated
    assert_shows(
        page, "Download", cat2dog(read_image(path), strength=0.5, seed=1, box=box, trajectory=True).image
    )

    Image.new("RGB", (90, 60), "teal").save(tmp_path / "empty.png")
    upload(page, "translate-upload", tmp_path / "empty.png")
    expect(page.locator("#translate-result [role=alert]")).to_contain_text("Found no cat here")
    control(page, "dog → cat").click()
    expect(page.get_by_text("It finds the")).to_contain_text("Turns dog into cat")
    choose(page, "Model", "dog2wild")
    expect(control(page, "dog → wild")).to_be_checked()
    page.close()


def test_the_example_the_clipboard_and_the_webcam_translate(page, cat2dog):
    open_tab(page, "Translate")
    page.get_by_label("Example: chelsea").click()
    await_translation(page, "chelsea")
    assert_shows(page, "Download", cat2dog(CAT).image)

    box, pasted = page.locator("#translate-upload"), ImageOps.mirror(CAT)
    page.evaluate(COPY, data_uri(pasted))
    box.get_by_label("Paste from clipboard").click()
    await_translation(page, "clipboard")
    assert_shows(page, "Download", cat2dog(pasted).image)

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
    assert_shows(page, "Download", cat2dog(read_image(mine)).image)
    assert_shows(other, "Download", distilled(given).image)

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
    for steps, caption in ((100, "Flow, 100 steps"), (1, "Flow, 1 step")):
        whole = Image.fromarray(flow(given, steps, reverse=True).image)
        assert_shows(other, caption, ImageOps.contain(whole, (480, 480)))
    assert_shows(other, "Download", flow(given, 3, reverse=True).image)
    assert picture(other, "The path").is_animated
    assert other.locator("#injected").count() == 0
    other.close()


def test_a_picture_is_replaced_by_a_click_or_a_paste(page, tmp_path):
    open_tab(page, "Translate")
    page.evaluate(COPY, data_uri(CAT))
    page.locator("#translate-upload").get_by_label("Paste from clipboard").click()
    await_translation(page, "clipboard")
    with page.expect_file_chooser() as chooser:
        page.locator("#translate-upload img").click()
    chooser.value.set_files(photo(tmp_path / "second.jpg", 7))
    await_translation(page, "second")
    page.keyboard.press("Control+V")
    await_translation(page, "image")


def test_a_phone_shows_the_result_at_once_and_a_swipe_only_scrolls(visit, tmp_path):
    page = visit(viewport={"width": 390, "height": 800}, has_touch=True, is_mobile=True)
    CAT.save(tmp_path / "scan.tif")
    translate(page, tmp_path / "scan.tif")
    expect(page.get_by_alt_text("Output")).to_be_in_viewport(ratio=0.5)
    expect(page.locator("#translate-upload img")).not_to_have_js_property("naturalWidth", 0)

    boxed, box = page.locator(".boxed"), page.locator("#translate-box input")
    boxed.scroll_into_view_if_needed()
    area, scrolled = boxed.bounding_box(), page.evaluate("scrollY")
    touch = partial(page.context.new_cdp_session(page).send, "Input.dispatchTouchEvent")
    for step, kind in enumerate(["touchStart", *["touchMove"] * 8]):
        touch({"type": kind, "touchPoints": [{"x": 150 + 3 * step, "y": area["y"] + 150 - 15 * step}]})
    touch({"type": "touchEnd", "touchPoints": []})
    page.wait_for_function(f"scrollY > {scrolled + 50}")
    assert box.input_value() == ""
    for share in (0.2, 0.8):
        boxed.tap(position={"x": share * area["width"], "y": share * area["height"]})
    expect(box).to_have_value(re.compile(r"^(89|9\d) \d+ 3\d\d \d+$"))
    slide(page, "Strength", 0)
    expect(page.locator("#translate-result")).to_contain_text(re.compile(r"∞\s+PSNR"))
    page.close()


def test_each_example_brings_its_model(visit):
    page = visit()
    for example in reversed(EXAMPLES):
        expected = Translator.open(example.model)(example.photo).image
        page.get_by_label(f"Example: {example.name}").click()
        expect(control(page, "Model")).to_have_value(example.model)
        await_translation(page, example.name)
        assert_shows(page, "Download", expected)
    page.close()

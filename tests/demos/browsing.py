"""What a visitor does on the demo's page, and what the page shows."""

import base64
import io
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from demos.app.examples import EXAMPLES

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests" / "fixtures"
MARKUP = "<img src=x id=injected>${1+1}{{t}}**a**"
PATIENCE = 120_000
CAT = EXAMPLES[0].photo
FAINT_TEXT = """() => {
  document.getAnimations().filter((fade) => fade.transitionProperty).forEach((fade) => fade.finish());
  const channels = (colour) => colour.match(/[\\d.]+/g).map(Number);
  const linear = (value) => (value <= 10 ? value / 3294 : ((value / 255 + 0.055) / 1.055) ** 2.4);
  const light = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
  const ground = (element) => {
    const colour = channels(getComputedStyle(element).backgroundColor);
    return (colour[3] ?? 1) > 0.5 ? colour : ground(element.parentElement);
  };
  const hasText = (element) => [...element.childNodes].some((node) => node.nodeType == 3 && node.data.trim());
  const shown = (element) => element.checkVisibility({ opacityProperty: true, visibilityProperty: true });
  return [...document.querySelectorAll("main *")].filter((e) => hasText(e) && shown(e)).filter((element) => {
    const ratio = light(channels(getComputedStyle(element).color)) / light(ground(element));
    return Math.max(ratio, 1 / ratio) < 4.5;
  }).map((element) => element.textContent);
}"""


def photo(path, seed):
    """A cat as a phone saves it: off centre, not square, and upright only by its EXIF tag."""
    picture = Image.new("RGB", (560, 480), tuple(np.random.default_rng(seed).integers(256, size=3)))
    picture.paste(CAT, (12 * seed, 90))
    exif = Image.Exif()
    exif[274] = 6
    picture.rotate(90, expand=True).save(path, exif=exif)
    return path


def faint_text(page):
    """The visible text whose contrast is below WCAG's 4.5 to 1."""
    return page.evaluate(FAINT_TEXT)


def upload(page, box, path):
    if (clear := page.locator(f"#{box}").get_by_label("Remove Image")).count():
        clear.click()
    page.locator(f"#{box} input[type=file]").first.set_input_files(path)


def translate(page, path):
    upload(page, "translate-upload", path)
    await_translation(page, path.stem)


def await_translation(page, stem):
    expect(page.get_by_text("Download the picture")).to_have_attribute("download", f"{stem}-translated.png")


def open_tab(page, name):
    page.get_by_role("tab", name=name).click()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def control(page, label):
    return page.get_by_label(label, exact=True).locator("visible=true")


def choose(page, label, option):
    control(page, label).click()
    page.get_by_role("option", name=option).click()


def slide(page, label, value):
    box = control(page, f"number input for {label}")
    box.fill(str(value))
    box.blur()


def picture(page, description):
    if description == "Download":
        source = page.get_by_text("Download the picture").get_attribute("href")
    else:
        source = page.get_by_alt_text(description).get_attribute("src")
    return Image.open(io.BytesIO(base64.b64decode(source.split(",")[1])))


def assert_shows(page, description, pixels):
    """Within one grey level, as another process may round differently."""
    np.testing.assert_allclose(np.asarray(picture(page, description), int), pixels, atol=1)

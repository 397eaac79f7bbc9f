"""The demo as a visitor meets it: a real server, driven by headless Chromium, which asks no other host."""

import json
import os
import shutil
import socket
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from adapt.runs.pipeline import run_adaptation
from adapt.settings import Settings
from shared.data.datasets.digits import digits_root
from tests.demos.browsing import (
    FIXTURES,
    MARKUP,
    PATIENCE,
    ROOT,
)

CHROMIUM = shutil.which("chromium")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A user's folder with runs whose folder, domain and class names look like markup."""
    if not CHROMIUM:
        pytest.skip("needs chromium on the PATH")
    home = tmp_path_factory.mktemp("home")
    manifest = shutil.copytree(FIXTURES / "translation-1", home / "runs" / MARKUP) / "run.json"
    content = json.loads(manifest.read_text())
    content["config"]["source"]["name"] = MARKUP
    manifest.write_text(json.dumps(content))
    for domain in ("plain", "ink"):
        for digit in "01":
            folder = home / domain / f"{digit}{MARKUP}"
            folder.mkdir(parents=True)
            for path in sorted((digits_root() / domain / digit).iterdir())[:6]:
                shutil.copy(path, folder)
    source, target, out = (str(home / "plain"),), str(home / "ink"), home / "runs" / "two-digits"
    run_adaptation(Settings(None, source, target, out=out, method="mean", backbone="resnet18", image_size=32))
    (shutil.copytree(out, home / "runs" / "bare") / "exhibit.safetensors").unlink()
    features = np.random.default_rng(0).normal(size=(40, 4))
    np.savez(home / "old.npz", features=features, labels=["a", "b"] * 20)
    np.savez(home / "new.npz", features=features + 1)
    source, target, out = (str(home / "old.npz"),), str(home / "new.npz"), home / "runs" / "unlabelled"
    run_adaptation(Settings(None, source, target, out=out, method="mean"))
    shutil.copytree(FIXTURES / "generation-1", home / "runs" / "wanderer")
    (home / "tmp").mkdir()
    return home


@pytest.fixture(scope="module")
def environment():
    """What a module adds to the server's."""
    return {}


@pytest.fixture(scope="module")
def app(home, environment):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "demos.app", FIXTURES / "generation-1", "--port", str(port)]
    environment = environment | {
        "PYTHONPATH": str(ROOT),
        "TMPDIR": str(home / "tmp"),
        "GRADIO_ALLOWED_PATHS": str(home),
    }
    with subprocess.Popen(
        command, cwd=home, env=os.environ | environment, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            address = f"http://127.0.0.1:{port}/"
            assert any(address in line for line in server.stdout)
            yield SimpleNamespace(address=address, requests=[])
        finally:
            server.terminate()
    assert server.returncode == 0
    assert not list((home / "tmp").glob("straightflow-demo-*")), "uploads outlive the server"


@pytest.fixture(scope="module")
def visit(app):
    """Open the page as a new visitor."""
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        switches = ["--disable-background-networking", "--disable-gpu", "--use-fake-device-for-media-stream"]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=switches, timeout=PATIENCE)

        def visit(**device):
            page = browser.new_page(
                permissions=["camera", "clipboard-read", "clipboard-write"], reduced_motion="reduce", **device
            )
            page.set_default_timeout(PATIENCE)
            page.on("request", lambda request: app.requests.append(request.url))
            page.goto(app.address)
            return page

        yield visit
        browser.close()
    assert app.requests
    assert [url for url in app.requests if not url.startswith((app.address, "data:", "blob:"))] == []


@pytest.fixture(scope="module")
def page(visit):
    return visit()

"""The page with no model in its cache, beside a local hub that refuses everything."""

import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from tests.demos.browsing import (
    PATIENCE,
    choose,
    open_tab,
    press,
)


class Refusing(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.asked.append(self.path)
        self.send_error(403)

    do_GET = do_HEAD


@pytest.fixture(scope="module")
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def environment(hub, tmp_path_factory):
    empty = str(tmp_path_factory.mktemp("models"))
    return {
        "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
        "HF_HUB_CACHE": empty,
        "HF_HUB_OFFLINE": "0",
    }


def test_a_failed_download_is_named_and_the_page_goes_on(page, hub):
    page.get_by_label("Example: chelsea").click()
    expect(page.locator("#translate-result [role=alert]")).to_contain_text("check the connection")
    assert any("dinov2" in path for path in hub.asked)

    open_tab(page, "Generate and edit")
    choose(page, "Model", "CIFAR-10, pretrained")
    press(page, "Generate")
    alert = page.locator("#generate-result [role=alert]")
    expect(alert).to_contain_text("connection")
    expect(alert).not_to_contain_text("check the name")
    choose(page, "Model", re.compile("generation-1: flow$"))
    expect(alert).to_have_count(0)
    press(page, "Generate")
    expect(page.get_by_alt_text("Seed 3")).to_be_visible()


def test_the_digits_example_is_tried_again(page, hub):
    open_tab(page, "Adapt")
    for _try in range(2):
        asked = len(hub.asked)
        press(page, "Run the digits example")
        for _ in range(PATIENCE // 200):
            if len(hub.asked) == asked:
                page.wait_for_timeout(200)
        assert len(hub.asked) > asked
        expect(page.locator("#adapt-summary [role=alert]")).to_contain_text("connection")
        expect(page.locator(".pending")).to_have_count(0)

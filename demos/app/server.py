"""Put the tabs together and serve them to this computer alone."""

import io
import os
import re
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import gradio as gr
from PIL import ImageOps
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from demos.app import adapt_tab, generate_tab, limits, toy_tab, translate_tab
from demos.app.catalogue import Catalogue
from demos.app.uploads import read_upload
from demos.app.views import render
from shared.devices import choose_device
from shared.errors import UserError

HOST = "127.0.0.1"
_ASSETS = Path(__file__).parent / "assets"
_READABLE = {
    "block_info_text_color": "*neutral_600",
    "block_info_text_color_dark": "*neutral_300",
    "body_text_color_subdued": "*neutral_600",
    "body_text_color_subdued_dark": "*neutral_300",
    "button_primary_background_fill": "*primary_600",
    "button_primary_background_fill_dark": "*primary_600",
}
_SHOWN_BY_BROWSERS = (".jpg", ".jpeg", ".png", ".webp", ".gif")
_OWN_CONTENT_ONLY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:"


@contextmanager
def serving(catalogue: Catalogue, port: int | None = None, device: str = "auto") -> Iterator[str]:
    """Serve the page in the background and yield its address. Its files are deleted afterwards."""
    choose_device(device)
    with TemporaryDirectory(prefix="straightflow-demo-") as scratch:
        cache = Path(scratch, "served").resolve()
        os.environ["GRADIO_TEMP_DIR"] = str(cache)  # The default is shared with every other Gradio app.
        page = build_page(catalogue, Path(scratch), device)
        try:
            address = _launch(page, port, cache)
        except OSError as error:
            taken = f"Port {port} is" if port else "The usual ports are"
            raise UserError(f"{taken} in use or not allowed; choose another `port`.") from error
        try:
            yield address
        finally:
            page.close(verbose=False)


def wait_for_stop() -> None:
    """Return on Ctrl+C or SIGTERM."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        while True:
            time.sleep(1)


def build_page(catalogue: Catalogue, scratch: Path, device: str) -> gr.Blocks:
    sweep = (600, 3600 * limits.FILE_HOURS)
    with gr.Blocks(title="Straightflow", analytics_enabled=False, delete_cache=sweep) as page:
        gr.HTML(render("parts", "heading"))
        with gr.Tab("Translate"):
            translate_tab.build(catalogue["translation"], device)
        with gr.Tab("Adapt"):
            adapt_tab.build(catalogue["adapt"], scratch / "digits", device)
        with gr.Tab("Generate and edit"):
            generate_tab.build(catalogue["generation"], device)
        with gr.Tab("How it works") as tab:
            toy_tab.build(tab)
        gr.HTML(render("parts", "footer", limits=limits))
    return page.queue(max_size=limits.WAITING, api_open=False)


def _launch(page: gr.Blocks, port: int | None, cache: Path) -> str:
    """Every switch is set here, so that no GRADIO_ variable in the environment can open the page up."""
    guards = [
        Middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"]),
        Middleware(_OwnFilesOnly, cache=cache),
    ]
    font = [gr.themes.LocalFont("IBM Plex Sans", weights=(400, 700)), "sans-serif"]
    theme = gr.themes.Default(primary_hue="blue", neutral_hue="slate", font=font)
    _, address, _ = page.launch(
        server_name=HOST,
        server_port=port,
        share=False,
        run_history=False,
        enable_monitoring=False,
        mcp_server=False,
        ssr_mode=False,
        max_file_size=f"{limits.UPLOAD_MEGABYTES}mb",
        app_kwargs={"middleware": guards},
        footer_links=[],
        theme=theme.set(**_READABLE),
        css_paths=_ASSETS / "style.css",
        head=f"<script>{(_ASSETS / 'page.js').read_text()}</script>",
        prevent_thread_lock=True,
        quiet=True,
    )
    return address


def _preview(path: Path) -> bytes:
    ImageOps.contain(read_upload(path, 480), (480, 480)).save(file := io.BytesIO(), "jpeg")
    return file.getvalue()


class _OwnFilesOnly:
    """Serve files from `cache` alone, and have the browser load nothing from other hosts.

    Gradio's file route would also fetch web addresses, and serve folders named in the environment.
    An upload that a browser cannot show, such as a TIFF, is served as a preview.
    """

    def __init__(self, app: ASGIApp, cache: Path) -> None:
        self.app, self.cache = app, cache

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["Content-Security-Policy"] = _OWN_CONTENT_ONLY
            await send(message)

        asked = re.search(r"/gradio_api/file[=/](.*)", scope.get("path", ""), re.DOTALL)
        refused = asked and not Path(os.path.abspath(asked[1])).is_relative_to(self.cache)
        answer: ASGIApp = PlainTextResponse("This file is not served.", 403) if refused else self.app
        if asked and not refused and Path(asked[1]).suffix.lower() not in _SHOWN_BY_BROWSERS:
            with suppress(UserError):
                answer = Response(await run_in_threadpool(_preview, Path(asked[1])), media_type="image/jpeg")
        await answer(scope, receive, send_with_policy)

"""Pictures from visitors, read as the commands read files."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import gradio as gr
from PIL import Image

from demos.app import limits
from demos.app.controls import AT_ONCE
from shared.data.images import UnreadableImage, read_image
from shared.errors import UserError

_SCRIPT = (Path(__file__).parent / "assets" / "upload.js").read_text(encoding="utf-8")


def upload_box(label: str, elem_id: str, height: int = 260) -> gr.Image:
    """An image input that hands over the path of the untouched upload, or None.

    Left alone, Gradio would decode the file by its own rules and download any address given in its
    place. The two methods are replaced on the instance because a subclass makes Gradio write a stub
    file into this package. So fill the box with plain values: an update would rebuild it without them.
    """
    box = gr.Image(
        label=label,
        elem_id=elem_id,
        elem_classes="upload",
        height=height,
        sources=["upload", "clipboard", "webcam"],
        format="png",
        buttons=[],
        interactive=True,
    )

    def in_cache(name: str) -> Path:
        path = Path(name).resolve()
        if not path.is_relative_to(box.GRADIO_CACHE):
            raise gr.Error("Only uploaded pictures are read.", print_exception=False)
        return path

    async def without_download(name: str) -> str:
        box.temp_files.add(str(in_cache(name)))  # Gradio deletes these as they age.
        return name

    def untouched(payload: Any) -> Path | None:
        return in_cache(payload.path) if payload and payload.path else None

    def sent(event: gr.EventData) -> str:
        if event.path is None:
            raise gr.Error(
                f"The upload failed. The limit is {limits.UPLOAD_MEGABYTES} MB.", print_exception=False
            )
        return str(in_cache(event.path))

    box.async_move_resource_to_block_cache = without_download
    box.preprocess = untouched
    gr.HTML(js_on_load=_SCRIPT, elem_classes="unseen", box=elem_id).upload(sent, None, box, **AT_ONCE)
    return box


def read_upload(path: Path, at_least: int | None = None) -> Image.Image:
    return within_limits(lambda path: read_image(path, at_least), path)


def within_limits[T](read: Callable[[Path], T], path: Path) -> T:
    """`read(path)` within the page's limit on pixels. Errors name the file but not its folder."""
    try:
        with Image.open(path) as header:
            too_large = header.width * header.height > limits.MEGAPIXELS * 10**6
    except Exception as error:  # `read_image` names every other fault.
        too_large = isinstance(error, Image.DecompressionBombError)
    if too_large:
        raise UserError(
            f"{path.name} is over the limit of {limits.MEGAPIXELS} megapixels. Try a smaller copy."
        )
    try:
        return read(path)
    except UnreadableImage as error:
        raise UserError(f"Cannot read {path.name}: {error.skipped.reason}. Try another picture.") from error

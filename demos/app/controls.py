"""The controls and the kinds of event that the tabs have in common."""

from collections.abc import Callable, Sequence
from typing import Any

import gradio as gr

from demos.app import limits

ONE_AT_A_TIME = {"concurrency_id": "models", "concurrency_limit": 1}
"""The options of every event that loads or runs a model.

They share one worker, so a model loads once, times are not inflated by other visitors, and nothing
races on torch's global state, which seeding and diffusers' loader both change.
"""

LATEST = {"trigger_mode": "always_last", "show_progress": "minimal", **ONE_AT_A_TIME}
"""The options of an event that follows a control: of several that wait, only the last is run."""

AT_ONCE = {"queue": False, "show_progress": "hidden"}
"""The options of an event that only rearranges controls."""


def follow(result: gr.HTML, handler: Callable[..., str], controls: Sequence[Any], *triggers: Any) -> None:
    """Keep `result` what `handler` makes of `controls`, by whatever means they change.

    It is one event, so an earlier answer cannot arrive after a later one.
    """
    gr.on([*triggers, *(control.change for control in controls)], handler, list(controls), result, **LATEST)


def on_request(
    result: gr.HTML,
    handler: Callable[..., str],
    controls: Sequence[Any],
    button: gr.Button,
    awaited: Sequence[Any] = (),
) -> None:
    """As `follow`, for slow work: `button` starts it, and any change brings back the first note.

    The `awaited` controls may still be loading at a press, so the press also holds for their next values.
    """
    note, pressed = result.value, gr.State(False)

    def answer(event: gr.EventData, was_pressed: bool, *values: Any) -> tuple[str, bool]:
        asked = event.target is button or (
            was_pressed and any(event.target is control for control in awaited)
        )
        return handler(*values) if asked else note, asked

    triggers = [button.click, *(control.change for control in controls)]
    gr.on(triggers, answer, [pressed, *controls], [result, pressed], **LATEST)


def steps_slider(steps: int, **options: Any) -> gr.Slider:
    return gr.Slider(1, limits.STEPS, min(steps, limits.STEPS), step=1, precision=0, label="Steps", **options)

"""The How it works tab."""

from functools import lru_cache

import gradio as gr

from demos.app.controls import ONE_AT_A_TIME, steps_slider
from demos.app.views import render
from demos.toy.figures import paths_figure
from demos.toy.flows import load_toy


def build(tab: gr.Tab) -> None:
    toy = load_toy()

    @lru_cache(64)
    def paths(round: int, steps: int) -> str:
        measures = {name: values[round - 1] for name, values in toy.results.items()}
        return render("toy", "paths", figure=paths_figure(toy, round, steps), **measures)

    with gr.Row():
        with gr.Column(scale=2, min_width=300):
            gr.HTML(render("toy", "explanation"))
            info = "Round 1 is the first flow; each later one is a reflow."
            sliders = [
                gr.Slider(1, toy.rounds, 1, step=1, precision=0, label="Reflow round", info=info),
                steps_slider(50),
            ]
        with gr.Column(scale=3, min_width=300):
            picture = gr.HTML(elem_id="toy-paths", min_height=300)

    triggers = [tab.select, *(slider.change for slider in sliders)]
    gr.on(
        triggers,
        paths,
        sliders,
        picture,
        trigger_mode="always_last",
        show_progress="minimal",
        **ONE_AT_A_TIME,
    )

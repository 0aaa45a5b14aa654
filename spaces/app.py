"""The ApDepth demo. Its README lists the settings."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr
from handlers import MAX_FRAMES, Handlers

from apdepth.speed.memory import keep_freed_memory

HERE = Path(__file__).resolve().parent
EXAMPLES = HERE / "examples" if (HERE / "examples").is_dir() else HERE.parent / "examples"
QUEUE_LENGTH, MAX_UPLOAD = 16, "50mb"
CLEAN_EVERY, KEEP_FOR = 600, 3600

# With no mode, the uploaded file arrives as it is, and is read as the command line reads it.
photo_input = partial(gr.Image, type="filepath", image_mode=None, sources=["upload", "clipboard"], height=300)


def model_choice(models: dict[str, Any]) -> gr.Dropdown:
    return gr.Dropdown(list(models), value=next(iter(models)), label="Model")


def results(name: str, label: str) -> list[Any]:
    return [
        gr.ImageSlider(label=label, format="png", interactive=False, max_height=420, elem_id=f"{name}-slider"),
        gr.Model3D(label="3D", height=320, interactive=False),
        gr.File(label="Downloads", file_count="multiple", interactive=False),
        gr.Textbox(label="What the numbers mean", lines=2, interactive=False),
    ]


def on_click(button: gr.Button, handler: Any, inputs: list[Any], outputs: list[Any]) -> None:
    button.click(handler, inputs, outputs, api_name=handler.__name__, concurrency_id="model", concurrency_limit=1)


def photo_tab(handlers: Handlers) -> None:
    with gr.Row():
        with gr.Column(scale=2):
            photo, model = photo_input(label="Photo"), model_choice(handlers.pipelines)
            with gr.Accordion("Meters from measured points", open=False):
                points = gr.File(label="A CSV of x, y, depth; or a .npy or 16-bit PNG with 0 for missing", height=120)
                scale = gr.Number(None, label="Units per meter, if not 1 (1000 for millimeters)", minimum=0)
            button = gr.Button("Estimate depth", variant="primary")
            gr.Examples([[str(path)] for path in sorted(EXAMPLES.glob("*.jpg"))], photo, cache_examples=False)
        with gr.Column(scale=3):
            on_click(
                button, handlers.photo, [photo, model, points, scale], results("photo", "Photo and depth; red is near")
            )


def stereo_tab(handlers: Handlers) -> None:
    with gr.Row():
        with gr.Column(scale=2):
            with gr.Row():
                views = [photo_input(label=f"{side} view", height=200) for side in ("Left", "Right")]
            model = model_choice(handlers.stereo_models)
            calibration = gr.File(label="Calibration", height=150)
            gr.Markdown("For meters: a KITTI, Middlebury or OpenCV YAML file.")
            with gr.Accordion("Or type the calibration", open=False):
                rig = [
                    gr.Number(None, label=name, minimum=0) for name in ("Focal length (pixels)", "Baseline (meters)")
                ]
            button = gr.Button("Match the pair", variant="primary")
            example = [str(EXAMPLES / f"stereo/motorcycle_{name}") for name in ("left.jpg", "right.jpg", "calib.txt")]
            gr.Examples([example], [*views, calibration], cache_examples=False)
        with gr.Column(scale=3):
            on_click(
                button,
                handlers.stereo,
                [*views, model, calibration, *rig],
                results("stereo", "Left view and disparity"),
            )


def video_tab(handlers: Handlers) -> None:
    with gr.Row():
        with gr.Column(scale=2):
            video = gr.Video(label=f"Video, up to {MAX_FRAMES} frames", sources=["upload"], height=300)
            model, button = model_choice(handlers.pipelines), gr.Button("Estimate video depth", variant="primary")
            gr.Examples([[str(EXAMPLES / "pan.mp4")]], video, cache_examples=False)
        with gr.Column(scale=3):
            result = gr.Video(label="Relative depth; red is near", autoplay=True, loop=True, interactive=False)
            on_click(button, handlers.video, [video, model], [result])


def build() -> gr.Blocks:
    names = (os.environ.get(variable) or "mini" for variable in ("APDEPTH_MODELS", "APDEPTH_STEREO_MODELS"))
    handlers = Handlers(*([name.strip() for name in listed.split(",") if name.strip()] for listed in names))
    with gr.Blocks(title="ApDepth", analytics_enabled=False, delete_cache=(CLEAN_EVERY, KEEP_FOR)) as demo:
        gr.Markdown(
            "# ApDepth\nDepth from a photo, a rectified stereo pair or a short video. `mini` is a small bundled model "
            "and not the paper's. Files are deleted after about an hour."
        )
        for title, tab in (("Photo", photo_tab), ("Stereo pair", stereo_tab), ("Video", video_tab)):
            with gr.Tab(title):
                tab(handlers)
    return demo.queue(max_size=QUEUE_LENGTH, api_open=False)


def launch(**options: Any) -> gr.Blocks:
    """On loopback, unless GRADIO_SERVER_NAME says otherwise, as it does on Hugging Face."""
    demo = build()
    demo.launch(max_file_size=MAX_UPLOAD, ssr_mode=False, enable_monitoring=False, run_history=False, **options)
    return demo


if __name__ == "__main__":
    keep_freed_memory()
    launch()

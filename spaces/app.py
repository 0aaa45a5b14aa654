"""The ApDepth demo. Its README lists the settings."""

import os

if os.environ.get("SPACES_ZERO_GPU"):  # ZeroGPU does not start without one such function.
    import spaces

    @spaces.GPU  # type: ignore[attr-defined]
    def unused() -> None:
        """The models run on the CPU, which spends none of a visitor's GPU quota."""


from pathlib import Path
from typing import Any

import gradio as gr
import jobs
import results
from depth_panel import DepthPanel
from endpoints import add_endpoints
from panels import PAGE, Panel, VideoPanel

import apdepth

HERE = Path(__file__).resolve().parent
EXAMPLES = HERE / "examples" if (HERE / "examples").is_dir() else HERE.parent / "examples"
QUEUE_LENGTH, MAX_UPLOAD_MB = 256, 200
UNITS = {"As the file says": "", "m": "m", "cm": "cm", "mm": "mm"}
SWAP = "Swap the views: the right one comes first"
CLEAN_EVERY, KEEP_FOR = 600, 3600
STYLE = """
.problem { color: var(--error-text-color); background: var(--error-background-fill); padding: 8px 12px; }
/* A hidden Gradio column would miss updates. Gradio also cuts a selector at any comma. */
.result:not(:has(img)):not(:has(video)) { display: none; }
.answer:not(:has(.waiting)) .stop-job, .listed:not(:has(.token)) { display: none; }
.answer:has([data-stale]) .result, .answer:has([data-stale]) .picture, [data-stale] p { display: none; }
.answer-message[data-stale]::before { content: "Waiting for the server…"; }
/* The viewer's own buttons do not work, or give a mesh that is rescaled for viewing. */
.scene .icon-button-wrapper { display: none; }
.with-button { flex-wrap: nowrap; align-items: center; }
/* Room to scroll to before the result is there. */
.answer { min-height: 100vh; }
.picture img { max-height: min(460px, 60vh); object-fit: contain; user-select: none; }
[id$="-picture"] img { cursor: crosshair; }
.examples .grid-wrap { min-height: 0; height: auto; overflow: hidden; }
.examples .grid-container { grid-template: auto / repeat(5, minmax(0, 1fr)); }
/* Gradio would cover the box with the bare word "Error". */
.upload[data-refusal] .wrap:has(span.error) { display: none; }
.upload .icon-wrap, .upload .or { display: none; }
.upload .wrap { min-height: 0; font-size: var(--text-md); }
.upload[data-refusal]:not(:has(a[download]))::after {
    content: attr(data-refusal); position: absolute; inset: auto 0 0; padding: 4px 12px; pointer-events: none;
    color: var(--error-text-color); background: var(--error-background-fill);
}
"""
# Gradio's own refusal of a large file vanishes after a few seconds.
SIZE_CHECK = f"""<script>
for (const kind of ["change", "drop"]) document.addEventListener(kind, event => {{
    const box = event.target.closest(".upload"), files = event.target.files ?? event.dataTransfer?.files
    if (!box || !files) return
    delete box.dataset.refusal
    if ([...files].some(file => file.size > {MAX_UPLOAD_MB} * 2 ** 20))
        box.dataset.refusal = "That file is over {MAX_UPLOAD_MB} MB. Add a smaller one."
}}, true)
</script>"""


def upload(label: str, name: str, **options: Any) -> gr.File:
    """Any file arrives as it is. Gradio's own photo and video inputs refuse what phones save."""
    return gr.File(label=label, height=110, elem_id=name, elem_classes="upload", **options)


def choice(label: str, choices: dict[str, Any]) -> gr.Dropdown:
    return gr.Dropdown(list(choices.items()), value=next(iter(choices.values())), label=label)


def model_choice(variable: str) -> gr.Dropdown:
    return choice("Model", {name: name for name in jobs.offered(variable)})


def examples(pictures: list[Any]) -> gr.Gallery:
    options = {"allow_preview": False, "interactive": False, "object_fit": "cover", "buttons": []}
    return gr.Gallery(pictures, show_label=False, columns=5, fit_columns=False, elem_classes="examples", **options)


def load_on_click(gallery: gr.Gallery, rows: list[list[Any]], inputs: list[Any], panel: Panel) -> None:
    """An example fills `inputs` from the start of the list, empties the rest, and runs."""

    def kept(value: Any) -> Any:
        return list(map(results.keep, value)) if isinstance(value, list) else results.keep(value)

    def load(click: gr.SelectData) -> list[Any]:
        row = rows[click.index]
        return [*map(kept, row), *(component.value for component in inputs[len(row) :]), gr.update(selected_index=None)]

    panel.mark_stale(gallery.select)
    panel.run_after(gallery.select(load, None, [*inputs, gallery], **PAGE).then)


def photo_tab(demo: gr.Blocks) -> None:
    photos = sorted(EXAMPLES.glob("*.jpg"))
    with gr.Row():
        with gr.Column(scale=2):
            photo = upload(f"Photo, up to {jobs.MAX_MEGAPIXELS} megapixels", "photo")
            gallery = examples(list(map(str, photos)))
            model, button = model_choice("APDEPTH_MODELS"), gr.Button("Estimate depth", variant="primary")
            with gr.Accordion("Meters from a file of measurements", open=False):
                gr.Markdown(
                    "A table such as `x,y,depth_m` and then `320,240,2.5`, with x and y in pixels from the photo's top "
                    "left, and depth along the camera's axis. Or a depth sensor's map, as `.npy` or a 16-bit PNG."
                )
                points = upload("Measurements", "points")
                unit = choice("Unit of this file", UNITS | {"ft": "ft", "in": "in", "1/256 m, as in KITTI": 256})
        with gr.Column(scale=3, elem_classes="answer"):
            panel = DepthPanel("photo", jobs.PhotoJob, [photo, model, points, unit])
    panel.connect(demo, button)
    photo.clear(None, None, [points, unit], js="() => [null, '']", **PAGE)  # They describe that photo alone.
    load_on_click(gallery, [[path] for path in photos], [photo, points, unit], panel)


def stereo_job(left: str | None, right: str | None, model: str, files: list[str] | None, *rest: Any) -> jobs.StereoJob:
    return jobs.StereoJob(left, right, model, tuple(files or ()), *rest)


def stereo_tab(demo: gr.Blocks) -> None:
    left, right, rig = (EXAMPLES / f"stereo/motorcycle_{name}" for name in ("left.jpg", "right.jpg", "calib.txt"))
    with gr.Row():
        with gr.Column(scale=2):
            views = [upload("Left view, or both views in one picture", "left"), upload("Right view", "right")]
            gallery = examples([str(left)])
            layout = choice("A single picture holds", {"As it looks": ""} | jobs.LAYOUTS)
            swap = gr.Checkbox(False, label=SWAP)
            with gr.Accordion("Calibration, for meters and for raw views", open=False):
                files = upload("OpenCV, ROS, Kalibr, ZED, KITTI and others", "calibration", file_count="multiple")
                unit = choice("Unit of the calibration", UNITS)
                state = choice("The views are", {"As they look": "", "Raw": "raw", "Rectified": "rectified"})
                gr.Markdown(
                    "Or type that of a rectified pair. `doffs` is the right principal point's x minus the left's."
                )
                labels = "Focal length (pixels)", "Baseline, such as 120 mm", "doffs (pixels)"
                typed = [gr.Textbox("", label=label) for label in labels]
            model = model_choice("APDEPTH_STEREO_MODELS")
            fill = gr.Checkbox(True, label="Fill plain walls and occlusions with the monocular shape")
            button = gr.Button("Match the pair", variant="primary")
        with gr.Column(scale=3, elem_classes="answer"):
            calibration = [files, *typed, unit, state]
            panel = DepthPanel(
                "stereo", stereo_job, [*views, model, *calibration, layout, swap, fill], jobs.STEREO_EXTRAS
            )
    panel.connect(demo, button)

    def without_example(paths: list[str] | None) -> Any:
        """A visitor's calibration serves their next pair too, but the example's would give wrong meters."""
        return None if paths == [results.keep(rig)] else gr.skip()

    gr.on([view.clear for view in views], without_example, files, files, **PAGE)
    load_on_click(gallery, [[left, right, [rig]]], [*views, *calibration, layout, swap], panel)


def video_tab(demo: gr.Blocks) -> None:
    clip = EXAMPLES / "pan.mp4"
    with gr.Row():
        with gr.Column(scale=2):
            video = upload(f"Video; the first {jobs.MAX_FRAMES // 30} s are used, at 30 frames a second", "video")
            gallery = examples(jobs.VideoJob(str(clip), "").preview())
            layout = choice("Each frame holds", {"As it looks": "", "One view": "mono"} | jobs.LAYOUTS | jobs.SQUEEZED)
            swap = gr.Checkbox(False, label=SWAP)
            model, button = model_choice("APDEPTH_MODELS"), gr.Button("Estimate video depth", variant="primary")
        with gr.Column(scale=3, elem_classes="answer"):
            panel = VideoPanel("video", [video, model, layout, swap])
    panel.connect(demo, button)
    video.clear(None, None, layout, js="() => ''", **PAGE)
    load_on_click(gallery, [[clip]], [video, layout], panel)


def build() -> gr.Blocks:
    # The first of each is loaded now, so that a server which cannot work says so at once.
    jobs.pipeline()
    jobs.stereo_model()
    with gr.Blocks(title="ApDepth", analytics_enabled=False, delete_cache=(CLEAN_EVERY, KEEP_FOR)) as demo:
        gr.Markdown(
            "# ApDepth\nDepth from a photo, a stereo pair or a video. `mini`, `large` and `open` are our own models, "
            f"not the paper's. Files may have up to {MAX_UPLOAD_MB} MB, and are deleted after about an hour."
        )
        with gr.Tabs() as tabs:
            for title, fill in (("Photo", photo_tab), ("Stereo pair", stereo_tab), ("Video", video_tab)):
                with gr.Tab(title, id=title) as tab:
                    fill(demo)
                tab.select(None, js=f"() => {{ sessionStorage.tab = '{title}' }}", **PAGE)
        demo.load(None, None, tabs, js="() => ({__type__: 'update', selected: sessionStorage.tab ?? 'Photo'})", **PAGE)
        add_endpoints()
    return demo.queue(max_size=QUEUE_LENGTH, api_open=False)


def launch(**options: Any) -> gr.Blocks:
    """On loopback, unless GRADIO_SERVER_NAME says otherwise, as it does on Hugging Face."""
    demo = build()
    options = {"css": STYLE, "head": SIZE_CHECK, "ssr_mode": False, "max_file_size": f"{MAX_UPLOAD_MB}mb"} | options
    demo.launch(enable_monitoring=False, run_history=False, **options)
    return demo


if __name__ == "__main__":
    apdepth.keep_freed_memory()
    launch()

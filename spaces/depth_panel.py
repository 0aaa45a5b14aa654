"""The panel for a photo or a pair: a picture to measure in, a comparison, a 3D view and downloads."""

from collections.abc import Callable
from typing import Any

import gradio as gr
import results
from measuring import Measuring
from messages import explain
from panels import FILES, PAGE, Panel, Visit, say

from apdepth import InputError

_FIRST_DOWNLOADS = list(results.DOWNLOADS)[:4]


class DepthPanel(Panel):
    def __init__(self, name: str, make_job: Callable[..., Any], inputs: list[Any]) -> None:
        super().__init__(name, make_job, inputs)
        with gr.Column(elem_id=f"{name}-result", elem_classes="result"):
            with gr.Tabs():
                with gr.Tab("Measure"):
                    self._add_measuring()
                with gr.Tab("Compare"):
                    self.slider = gr.ImageSlider(show_label=False, format="png", interactive=False, max_height=460)
            # In a tab that is not shown, Gradio's viewer would stay empty.
            self.scene = gr.Model3D(label="3D: drag to turn", height=400, camera_position=results.CAMERA_POSITION)
            self.chosen = gr.CheckboxGroup(list(results.DOWNLOADS), value=_FIRST_DOWNLOADS, label="Files to make")
            self.files_note = gr.HTML()
            self.files = gr.File(label="Downloads", file_count="multiple", interactive=False, elem_id=f"{name}-files")
        self.settings = [self.view, self.chosen]
        self._marks, self._downloads = [self.picture, self.reading], [self.scene, self.files, self.files_note]
        self.outputs += [*self._marks, self.known, self.meters, self.listed, self.slider, *self._downloads]

        current = [self.visit, self.view]
        self.picture.select(self._point_at, current, self._marks, **PAGE)
        self.view.input(self._choose_view, current, self._marks, **PAGE)
        triggers = [self.add.click, self.meters.submit]
        self._files_after(gr.on(triggers, self._add_point, [*current, self.meters], self.outputs, **PAGE))
        self._files_after(self.listed.input(self._keep_points, [*current, self.listed], self.outputs, **PAGE))
        self._files_after(self.chosen.input(self._choose_files, [self.visit, self.chosen], self._downloads, **PAGE))

    def _add_measuring(self) -> None:
        self.picture = gr.Image(
            show_label=False,
            format="png",
            interactive=False,
            buttons=[],
            elem_id=f"{self.name}-picture",
            elem_classes="picture",
        )
        self.view = gr.Radio(list(results.VIEWS), value="Depth", show_label=False, container=False)
        self.reading = gr.HTML(elem_id=f"{self.name}-reading")
        with gr.Row(equal_height=True) as self.known:
            self.meters = gr.Number(None, label="Known distance, in meters", min_width=200, scale=2)
            self.add = gr.Button("Set distance", min_width=100)
            self.listed = gr.Dropdown([], multiselect=True, label="Your points", interactive=True, scale=3)

    def _files_after(self, event: Any) -> Any:
        made = event.then(self._make_files, [self.visit, self.chosen], **FILES)
        return made.then(self._choose_files, [self.visit, self.chosen], self._downloads, **PAGE)

    def run_after(self, event: Any) -> Any:
        return self._files_after(super().run_after(event))

    def compute(self, job: Any, progress: gr.Progress) -> Measuring:
        progress(0, "Estimating depth. A model's first use downloads it")
        return Measuring(job)

    def blank(self) -> dict[Any, Any]:
        return dict.fromkeys([self.picture, self.slider, self.scene, self.files])

    def draw(self, result: Measuring, *settings: Any) -> dict[Any, Any]:
        view, result.chosen = settings
        result.scene_on_page = None
        return self._draw_points(result, view) | {
            self.known: gr.update(visible=result.unmeasured.unit != "m"),
            self.meters: None,
            self.slider: (result.unmeasured.colors(), result.unmeasured.picture()),
        }

    def _draw_marks(self, shown: Measuring, view: str) -> dict[Any, Any]:
        return {self.picture: results.picture(shown.depth, view, shown.marks()), self.reading: say(shown.reading())}

    def _draw_points(self, shown: Measuring, view: str) -> dict[Any, Any]:
        labels = list(shown.points)
        words = {self.message: say(shown.summary()), self.listed: gr.update(choices=labels, value=labels)}
        return words | self._draw_marks(shown, view) | self._draw_files(shown)

    def _draw_files(self, shown: Measuring) -> dict[Any, Any]:
        if not (files := shown.files()):
            return {self.files: None, self.files_note: say("The files and the 3D view are being made.")}
        updates = {self.files: files.paths or None, self.files_note: files.error and say(files.error, is_error=True)}
        # Gradio's viewer stays empty if it gets the same scene again while it loads.
        if files.scene != shown.scene_on_page:
            updates[self.scene] = shown.scene_on_page = files.scene
        return updates

    def _choose_view(self, visit: Visit, view: str) -> Any:
        return self._draw_marks(visit.shown, view) if visit.shown else gr.skip()

    def _point_at(self, visit: Visit, view: str, click: gr.SelectData) -> Any:
        if visit.shown:
            visit.shown.point_at(*click.index)
        return self._choose_view(visit, view)

    def _add_point(self, visit: Visit, view: str, meters: float | None) -> Any:
        return self._change_points(visit, view, Measuring.add_point, meters)

    def _keep_points(self, visit: Visit, view: str, labels: list[str]) -> Any:
        return self._change_points(visit, view, Measuring.keep_points, labels)

    def _change_points(self, visit: Visit, view: str, change: Callable[[Measuring, Any], None], value: Any) -> Any:
        if not visit.shown:
            return gr.skip()
        try:
            change(visit.shown, value)
        except InputError as error:
            refusal = say(explain(error, visit.shown.job), is_error=True)
            return {self.reading: refusal, self.listed: list(visit.shown.points)}
        return self._draw_points(visit.shown, view)

    def _choose_files(self, visit: Visit, chosen: list[str]) -> Any:
        if not visit.shown:
            return gr.skip()
        visit.shown.chosen = chosen
        return self._draw_files(visit.shown)

    def _make_files(self, visit: Visit, chosen: list[str]) -> None:
        if result := visit.last.result:
            result.make_files(chosen)

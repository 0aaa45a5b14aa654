"""The halves of the page that show results.

A panel is redrawn from the inputs that the browser holds now. A result appears only while those are the job that made
it, so it cannot outlive its input or arrive beside another.
"""

import html
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import gradio as gr
import results
from jobs import MAX_FRAMES, MAX_SECONDS, VideoJob
from messages import FAILURES, explain

# One line of page events keeps a visitor's updates in order. Models run in another, so the page stays awake.
PAGE: dict[str, Any] = {"concurrency_id": "page", "api_visibility": "private", "show_progress": "hidden"}
MODEL: dict[str, Any] = {"concurrency_id": "model", "api_visibility": "private", "trigger_mode": "multiple"}
_INTO_VIEW = "() => {{ if (innerWidth < 800) document.getElementById('{}').scrollIntoView() }}"
_FIRST_DOWNLOADS = list(results.DOWNLOADS)[:4]


@dataclass
class Visit:
    """One visitor's last job in one tab, and what they did with its result."""

    job: Any = None
    error: str = ""
    points: tuple[results.Point, ...] = ()
    cursor: tuple[int, int] | None = None
    points_in_scene: tuple[results.Point, ...] | None = None
    refusal: str = ""
    videos: list[str] = field(default_factory=list)

    def start(self, job: Any = None, error: str = "", videos: Sequence[str] = ()) -> None:
        self.job, self.error, self.videos = job, error, list(videos)
        self.points, self.points_in_scene, self.cursor = (), None, None


def _say(text: str, is_error: bool = False) -> str:
    role = 'class="problem" role="alert"' if is_error else 'role="status"'
    return f"<p {role}>{html.escape(text)}</p>"


class Panel:
    """Shows the upload until its job has run. `make_job` takes the values of `inputs`."""

    def __init__(self, name: str, make_job: Callable[..., Any], inputs: list[Any]) -> None:
        self.name, self.make_job, self.inputs = name, make_job, inputs
        self.visit = gr.State(Visit(), time_to_live=3600)
        self.message = gr.HTML(_say("Add a file, or choose an example."), elem_id=f"{name}-message", min_height=72)
        self.preview = gr.Image(show_label=False, interactive=False, visible=False, elem_classes="picture", buttons=[])
        self.settings: list[Any] = []
        self.outputs: list[Any] = [self.message, self.preview]

    def compute(self, visit: Visit, job: Any, progress: gr.Progress) -> None:
        raise NotImplementedError

    def draw(self, visit: Visit, *settings: Any) -> dict[Any, Any]:
        raise NotImplementedError

    def blank(self) -> dict[Any, Any]:
        raise NotImplementedError

    def invitation(self, job: Any) -> str:
        return "Press the button to estimate depth."

    def _run(self, visit: Visit, progress: gr.Progress = gr.Progress(), *values: Any) -> None:  # noqa: B008
        job = self.make_job(*values)
        if job != visit.job or visit.error:  # A second click is not a second job.
            try:
                self.compute(visit, job, progress)
            except FAILURES as error:
                visit.start(job, explain(error, job))

    def _show(self, visit: Visit, *values: Any) -> dict[Any, Any]:
        job = self.make_job(*values[: len(self.inputs)])
        try:
            if job == visit.job and not visit.error:
                return self.draw(visit, *values[len(self.inputs) :])
            preview = results.side_by_side(job.preview())
            message = _say(self.invitation(job) if preview else "Add a file, or choose an example.")
        except FAILURES as error:
            preview, message = None, _say(explain(error, job), is_error=True)
        if job != visit.job:
            visit.start()
        elif visit.error:
            message = _say(visit.error, is_error=True)
        return self.blank() | {self.message: message, self.preview: gr.update(value=preview, visible=bool(preview))}

    def redraw_after(self, event: Any) -> Any:
        return event(
            self._show, [self.visit, *self.inputs, *self.settings], self.outputs, trigger_mode="multiple", **PAGE
        )

    def run_after(self, event: Any) -> None:
        scrolled = event(None, js=_INTO_VIEW.format(f"{self.name}-message"), api_visibility="private")
        ran = scrolled.then(self._run, [self.visit, *self.inputs], show_progress_on=self.message, **MODEL)
        self.redraw_after(ran.then)

    def connect(self, button: gr.Button) -> None:
        self.run_after(button.click)
        for component in self.inputs:
            self.redraw_after(component.change)


class DepthPanel(Panel):
    """A picture to measure in, a comparison, a 3D view and downloads."""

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
            self.files = gr.File(label="Downloads", file_count="multiple", interactive=False, elem_id=f"{name}-files")
        self.settings = [self.view]
        self.outputs += [self.picture, self.reading, self.measuring, self.listed]
        self.outputs += [self.slider, self.scene, self.files]

        current, marked = [self.visit, self.view], [self.picture, self.reading]
        self.picture.select(self._point_at, current, marked, trigger_mode="always_last", **PAGE)
        self.view.input(self._marked, current, marked, trigger_mode="always_last", **PAGE)
        self.redraw_after(self.chosen.input)
        self.redraw_after(self.listed.input(self._keep_points, [self.visit, self.listed], **PAGE).then)
        triggers = [self.add.click, self.meters.submit]
        self.redraw_after(gr.on(triggers, self._add_point, [self.visit, self.meters], **PAGE).then)

    def _add_measuring(self) -> None:
        self.picture = gr.Image(
            show_label=False, format="png", interactive=False, buttons=[], elem_id=f"{self.name}-picture",
            elem_classes="picture",
        )  # fmt: skip
        self.view = gr.Radio(list(results.VIEWS), value="Depth", show_label=False, container=False)
        self.reading = gr.HTML(elem_id=f"{self.name}-reading")
        with gr.Row(equal_height=True) as self.measuring:
            self.meters = gr.Number(None, label="Known distance, in meters", min_width=200, scale=2)
            self.add = gr.Button("Set distance", min_width=100)
            self.listed = gr.Dropdown([], multiselect=True, label="Your points", interactive=True, scale=3)

    def compute(self, visit: Visit, job: Any, progress: gr.Progress) -> None:
        progress(0, "Estimating depth. A model's first use downloads it")
        results.small_result(job, ())
        visit.start(job)

    def blank(self) -> dict[Any, Any]:
        return dict.fromkeys([self.picture, self.slider, self.scene, self.files])

    def draw(self, visit: Visit, *settings: Any) -> dict[Any, Any]:
        (view,), job, points = settings, visit.job, visit.points
        result, labels = results.small_result(job, points), _labels(points)
        picture, reading = self._marked(visit, view)
        return {
            self.message: _say(results.summary(job, result)),
            self.preview: gr.update(value=None, visible=False),
            self.picture: picture,
            self.reading: reading,
            self.measuring: gr.update(visible=results.small_result(job, ()).unit != "m"),
            self.listed: gr.update(choices=labels, value=labels),
            self.slider: (result.colors(), result.picture()),
            self.files: None,
        }

    def _add_files(self, visit: Visit, chosen: list[str]) -> dict[Any, Any]:
        """The slower half of `draw`."""
        if visit.job is None or visit.error:
            return {self.files: None}
        try:
            updates: dict[Any, Any] = {self.files: results.downloads(visit.job, chosen, visit.points) or None}
            # Gradio's viewer stays empty if it gets the same scene again while it loads.
            if visit.points != visit.points_in_scene:
                updates[self.scene] = results.scene(results.small_result(visit.job, visit.points))
                visit.points_in_scene = visit.points
            return updates
        except FAILURES as error:
            return {self.message: _say(explain(error, visit.job), is_error=True)}

    def redraw_after(self, event: Any) -> Any:
        outputs = [self.scene, self.files, self.message]
        drawn = super().redraw_after(event)
        return drawn.then(self._add_files, [self.visit, self.chosen], outputs, trigger_mode="multiple", **PAGE)

    def _marked(self, visit: Visit, view: str) -> tuple[Any, Any]:
        if visit.job is None or visit.error:
            return gr.skip(), gr.skip()
        result = results.small_result(visit.job, visit.points)
        marks = {(x, y): label for (x, y, _), label in zip(visit.points, _labels(visit.points), strict=True)}
        reading = "Click the picture to read a distance."
        if visit.cursor:
            marks.setdefault(visit.cursor, distance := results.distance_at(result, *visit.cursor))
            reading = f"That spot: {distance}."
        if result.unit != "m":
            reading += " For meters, click a spot and type its distance."
        refusal, visit.refusal = visit.refusal, ""
        return results.picture(result, view, marks), _say(refusal or reading, is_error=bool(refusal))

    def _point_at(self, visit: Visit, view: str, click: gr.SelectData) -> tuple[Any, Any]:
        if visit.job is not None and not visit.error:
            (x, y), (height, width) = click.index, results.small_result(visit.job, ()).shape
            visit.cursor = (int(x), int(y)) if 0 <= x < width and 0 <= y < height else None
        return self._marked(visit, view)

    def _add_point(self, visit: Visit, meters: float | None) -> None:
        if visit.job is None or visit.cursor is None:
            visit.refusal = "Click a spot in the picture first."
        elif not meters or meters < 0:
            visit.refusal = "Type a distance above 0."
        else:
            others = (point for point in visit.points if point[:2] != visit.cursor)
            self._try_points(visit, (*others, (*visit.cursor, meters)))

    def _try_points(self, visit: Visit, points: tuple[results.Point, ...]) -> None:
        try:
            results.small_result(visit.job, points)
            visit.points = points
        except FAILURES as error:
            visit.refusal = f"Your points stay as they were, since {explain(error, visit.job)}"

    def _keep_points(self, visit: Visit, kept: list[str]) -> None:
        labeled = zip(visit.points, _labels(visit.points), strict=True)
        if visit.job is not None:
            self._try_points(visit, tuple(point for point, label in labeled if label in kept))


def _labels(points: Sequence[results.Point]) -> list[str]:
    return [f"{number}: {meters:g} m" for number, (_, _, meters) in enumerate(points, 1)]


class VideoPanel(Panel):
    def __init__(self, name: str, inputs: list[Any]) -> None:
        super().__init__(name, VideoJob, inputs)
        with gr.Column(elem_id=f"{name}-result", elem_classes="result"):
            self.video = gr.Video(show_label=False, autoplay=True, loop=True, interactive=False, height=460)
            self.files = gr.File(label="Downloads", file_count="multiple", interactive=False, elem_id=f"{name}-files")
        self.outputs += [self.video, self.files]

    def invitation(self, job: VideoJob) -> str:
        return f"{length_note(job)} Press the button to estimate depth."

    def compute(self, visit: Visit, job: VideoJob, progress: gr.Progress) -> None:
        with results.workspace() as folder:
            colored = job.run(folder, lambda done, total: progress((done, total), "Estimating depth", unit="frames"))
            videos = [colored, *(path for path in folder.glob("*.mp4") if path != colored)]
            visit.start(job, videos=list(map(results.keep, videos)))

    def blank(self) -> dict[Any, Any]:
        return {self.video: None, self.files: None}

    def draw(self, visit: Visit, *settings: Any) -> dict[Any, Any]:
        meaning = "Red is near. The gray clip is a control video, in which white is near."
        return {
            self.message: _say(f"{length_note(visit.job)} {meaning}"),
            self.preview: gr.update(value=None, visible=False),
            self.video: visit.videos[0],
            self.files: visit.videos,
        }


def length_note(job: VideoJob) -> str:
    limit, length = job.seconds()
    if length and length <= limit:
        return f"This clip is {length:.1f} s long."
    opening = f"This clip is {length:.1f} s long, and this" if length else "This"
    rule = "" if limit == MAX_SECONDS else f", which are {MAX_FRAMES} frames"
    return f"{opening} demo uses the first {limit:.3g} s{rule}. The command `apdepth video` has no limit."

"""The halves of the page that show results.

A panel is redrawn from the inputs that the browser holds now. A result appears only while those are the job that made
it, so it cannot outlive its input or arrive beside another.
"""

import html
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gradio as gr
import results
from jobs import MAX_FRAMES, VideoJob
from messages import FAILURES, explain

# Only PAGE events draw. They share one queue, which keeps them in order, so all slow work must go to the others.
_EVENT = {"api_visibility": "private", "trigger_mode": "multiple"}
PAGE: dict[str, Any] = _EVENT | {"concurrency_id": "page", "show_progress": "hidden"}
FILES: dict[str, Any] = _EVENT | {"concurrency_id": "files", "show_progress": "hidden"}
MODEL: dict[str, Any] = _EVENT | {"concurrency_id": "model"}
_INTO_VIEW = "() => {{ if (innerWidth < 800) document.getElementById('{}').scrollIntoView() }}"
_WELCOME = "Add a file, or choose an example."


@dataclass(frozen=True)
class Outcome:
    job: Any
    result: Any = None
    error: str = ""


@dataclass
class Visit:
    """One visitor in one tab: how their last job ended, and its result while that is on the page."""

    last: Outcome = Outcome(None)
    shown: Any = None


def say(text: str, is_error: bool = False) -> str:
    role = 'class="problem" role="alert"' if is_error else 'role="status"'
    return f"<p {role}>{html.escape(text)}</p>"


class Panel:
    """Shows the upload until its job has run. `make_job` takes the values of `inputs`."""

    def __init__(self, name: str, make_job: Callable[..., Any], inputs: list[Any]) -> None:
        self.name, self.make_job, self.inputs = name, make_job, inputs
        self.visit = gr.State(Visit())
        self.message = gr.HTML(say(_WELCOME), elem_id=f"{name}-message", min_height=72)
        self.preview = gr.Image(show_label=False, interactive=False, visible=False, elem_classes="picture", buttons=[])
        self.settings: list[Any] = []
        self.outputs: list[Any] = [self.message, self.preview]

    def compute(self, job: Any, progress: gr.Progress) -> Any:
        raise NotImplementedError

    def draw(self, result: Any, *settings: Any) -> dict[Any, Any]:
        raise NotImplementedError

    def blank(self) -> dict[Any, Any]:
        raise NotImplementedError

    def invitation(self, job: Any) -> str:
        return "Press the button to estimate depth."

    def _run(self, visit: Visit, progress: gr.Progress = gr.Progress(), *values: Any) -> None:  # noqa: B008
        job = self.make_job(*values)
        if job != visit.last.job or visit.last.error:  # A second click is not a second job.
            try:
                visit.last = Outcome(job, self.compute(job, progress))
            except FAILURES as error:
                visit.last = Outcome(job, error=explain(error, job))

    def _show(self, visit: Visit, *values: Any) -> Any:
        job, last = self.make_job(*values[: len(self.inputs)]), visit.last
        before, visit.shown = visit.shown, last.result if job == last.job else None
        if visit.shown is not None:
            if visit.shown is before:
                return gr.skip()
            hidden = gr.update(value=None, visible=False)
            return self.blank() | self.draw(visit.shown, *values[len(self.inputs) :]) | {self.preview: hidden}
        try:
            preview = results.side_by_side(job.preview())
            message = say(self.invitation(job) if preview else _WELCOME)
        except FAILURES as error:
            preview, message = None, say(explain(error, job), is_error=True)
        if job == last.job:
            message = say(last.error, is_error=True)
        return self.blank() | {self.message: message, self.preview: gr.update(value=preview, visible=bool(preview))}

    def _show_after(self, event: Any) -> Any:
        return event(self._show, [self.visit, *self.inputs, *self.settings], self.outputs, **PAGE)

    def run_after(self, event: Any) -> Any:
        scrolled = event(None, js=_INTO_VIEW.format(f"{self.name}-message"), **PAGE)
        ran = scrolled.then(self._run, [self.visit, *self.inputs], show_progress_on=self.message, **MODEL)
        return self._show_after(ran.then)

    def connect(self, button: gr.Button) -> None:
        self.run_after(button.click)
        for component in self.inputs:
            self._show_after(component.change)


class VideoPanel(Panel):
    def __init__(self, name: str, inputs: list[Any]) -> None:
        super().__init__(name, VideoJob, inputs)
        with gr.Column(elem_id=f"{name}-result", elem_classes="result"):
            self.video = gr.Video(show_label=False, autoplay=True, loop=True, interactive=False, height=460)
            self.files = gr.File(label="Downloads", file_count="multiple", interactive=False, elem_id=f"{name}-files")
        self.outputs += [self.video, self.files]

    def invitation(self, job: VideoJob) -> str:
        return f"{_length_note(job)} {super().invitation(job)}"

    def compute(self, job: VideoJob, progress: gr.Progress) -> tuple[str, list[str]]:
        def report(done: int, total: int | None) -> None:
            progress((done, total), "Estimating depth", unit="frames")

        with results.workspace() as folder:
            colored = job.run(folder, outputs=["disparity"], progress=report)
            videos = [colored, *(path for path in folder.glob("*.mp4") if path != colored)]
            note = f"{_length_note(job)} Red is near. The gray clip is a control video, in which white is near."
            return note, list(map(results.keep, videos))

    def blank(self) -> dict[Any, Any]:
        return {self.video: None, self.files: None}

    def draw(self, result: tuple[str, list[str]], *settings: Any) -> dict[Any, Any]:
        note, videos = result
        return {self.message: say(note), self.video: videos[0], self.files: videos}


def _length_note(job: VideoJob) -> str:
    limit, length = job.seconds()
    if length and length <= limit:
        return f"This clip is {length:.1f} s long."
    opening = f"This clip is {length:.1f} s long, and this" if length else "This"
    return f"{opening} demo uses the first {limit:.3g} s, or {MAX_FRAMES} frames. For another part, upload that alone."

"""Turning a pipeline into a folder that is ready for the Hub, and uploading it."""

from pathlib import Path

from apdepth.hub.uploads import upload
from apdepth.io.atomic import atomic_folder
from apdepth.mono.pipeline_apdepth import ApDepthPipeline
from apdepth.mono.standalone import forget_origin

PIPELINE_FILES = ["README.md", "model_index.json", "pipeline.py", "*config.json", "prior/*", "unet/*", "vae/*"]


def export_pipeline(pipeline: ApDepthPipeline, folder: Path, card: Path) -> None:
    """Write a new folder that opens without this package, with `card` as its model card."""
    text = card.read_bytes()
    with atomic_folder(folder) as scratch:
        pipeline.save_pretrained(scratch)
        (scratch / "README.md").write_bytes(text)


def save_without_prior(pipeline: ApDepthPipeline, folder: Path) -> None:
    """Write what `apdepth.load(folder, prior)` opens."""
    pipeline.unet.save_pretrained(folder / "unet")
    pipeline.vae.save_pretrained(folder / "vae")
    if pipeline.reference_prior is not None:  # The bundled one may be another in a later release.
        pipeline.reference_prior.save_pretrained(folder / "reference_prior")
    pipeline.to_json_file(folder / pipeline.config_name)
    forget_origin(folder)


def publish_pipeline(folder: Path, repo_id: str, private: bool = True) -> str:
    """Upload a saved pipeline in one commit, and return the repository's address."""
    reference = ["reference_prior/*"] if (folder / "reference_prior").is_dir() else []
    return upload(folder, repo_id, PIPELINE_FILES + reference, private)

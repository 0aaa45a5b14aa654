"""Saving the part of a pipeline that training changes."""

from pathlib import Path

from apdepth.mono.pipeline_apdepth import ApDepthPipeline
from apdepth.mono.standalone import forget_origin


def save_without_prior(pipeline: ApDepthPipeline, folder: Path) -> None:
    """Write what `apdepth.load(folder, prior)` opens."""
    pipeline.unet.save_pretrained(folder / "unet")
    pipeline.vae.save_pretrained(folder / "vae")
    if pipeline.reference_prior is not None:  # The bundled one may be another in a later release.
        pipeline.reference_prior.save_pretrained(folder / "reference_prior")
    pipeline.to_json_file(folder / pipeline.config_name)
    forget_origin(folder)

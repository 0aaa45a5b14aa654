"""Which of the faster ways in `apdepth.speed` a pipeline gets."""

from functools import partial

from diffusers import AutoencoderKL

from apdepth.mono.pipeline_apdepth import ApDepthPipeline
from apdepth.speed import gpu, tune
from apdepth.speed.blocks import TUNED_BLOCKS
from apdepth.speed.memory import SMALL_MODEL_RESERVE, STOCK_RESERVE, reusing_memory

_IMAGES_THAT_REPAY_COMPILING = 10_000


def _is_full_size(pipeline: ApDepthPipeline) -> bool:
    return isinstance(pipeline.vae, AutoencoderKL)


def tune_pipeline(pipeline: ApDepthPipeline, may_lower_precision: bool) -> None:
    for model in pipeline.components.values():
        tune(model, TUNED_BLOCKS)
    if pipeline.device.type == "cpu":
        pipeline.around_batch = partial(
            reusing_memory, STOCK_RESERVE if _is_full_size(pipeline) else SMALL_MODEL_RESERVE
        )
    if may_lower_precision and pipeline.device.type == "cuda" and _is_full_size(pipeline):
        for network in (pipeline.prior, pipeline.unet, pipeline.vae.encoder, pipeline.vae.decoder):
            gpu.use_half_arithmetic(network)


def prepare_for_job(pipeline: ApDepthPipeline, image_count: int) -> None:
    """Compile, where the job is long enough."""
    if image_count >= _IMAGES_THAT_REPAY_COMPILING and gpu.can_compile(pipeline.device) and _is_full_size(pipeline):
        for model in pipeline.components.values():
            gpu.compile_blocks(model)

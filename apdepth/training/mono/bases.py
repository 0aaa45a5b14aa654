"""Keeps a checkpoint from being joined to other weights than those that it was trained with."""

from pathlib import Path

from safetensors.torch import save_file

from apdepth.errors import InputError
from apdepth.mono.digests import PRIOR_DIGEST_FILE, weights_digest
from apdepth.mono.pipeline_apdepth import ApDepthPipeline
from apdepth.training.checkpoints import STATE_FILE, read_state
from apdepth.training.fingerprints import fingerprint
from apdepth.training.mono.latent_cache import DECODER_PREFIXES

FORMAT_1_INPUT = "the frozen weights' digest"


def record_prior(pipeline: ApDepthPipeline, checkpoint: Path) -> None:
    save_file({"prior": weights_digest(pipeline.prior)}, checkpoint / PRIOR_DIGEST_FILE)


def records_its_base(checkpoint: Path) -> bool:
    return (checkpoint / PRIOR_DIGEST_FILE).exists() or (checkpoint / STATE_FILE).exists()


def require_own_base(pipeline: ApDepthPipeline, checkpoint: Path) -> None:
    """Check the weights that a checkpoint of format 1 lacks. Later ones, and their LoRAs, are checked as they load."""
    if (checkpoint / STATE_FILE).exists() and not _matches_format_1(pipeline, checkpoint):
        raise InputError(
            f"{checkpoint} is from apdepth 0.2 or earlier, and was trained with other frozen weights. "
            f"`apdepth upgrade {checkpoint} --output_dir FOLDER` joins it to 0.2's mini, or to the --model that you "
            "name. Its record is exact, so another processor can miss it by rounding: if so, add --unchecked."
        )


def _matches_format_1(pipeline: ApDepthPipeline, checkpoint: Path) -> bool:
    state = read_state(checkpoint)
    if FORMAT_1_INPUT not in state["inputs"]:
        return True
    trained = DECODER_PREFIXES if state["config"]["decoder_start_step"] is not None else ()
    frozen = [weight for name, weight in pipeline.vae.named_parameters() if not name.startswith(trained)]
    frozen += pipeline.prior.parameters()
    if state["config"]["lora_rank"]:
        frozen += pipeline.unet.parameters()
    return bool(fingerprint(sorted(map(fingerprint, frozen))) == state["inputs"][FORMAT_1_INPUT])

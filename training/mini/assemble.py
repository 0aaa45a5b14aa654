"""Join a trained prior and VAE with a new U-Net, which changes nothing until it is trained."""

import argparse
from pathlib import Path

import torch
from diffusers import AutoencoderTiny, UNet2DConditionModel
from transformers import DepthAnythingForDepthEstimation

from apdepth.cli.errors import plain_errors
from apdepth.io.files import atomic_folder
from apdepth.model_names import WEIGHTS
from apdepth.mono.loading import load_vae
from apdepth.mono.pipeline_apdepth import ApDepthPipeline
from apdepth.mono.priors import load_prior
from apdepth.pretrained import Repository

PROCESSING_RESOLUTION = 640
_LATENT_CHANNELS = 16
_NORM_GAIN = 100
_OUTLINE_THRESHOLD, _PRIOR_NOISE = 0.005, 0.02


def new_vae() -> AutoencoderTiny:
    """Its encoder is linear, so an edge has one code at every distance, and 4x4 cells keep edges in place."""
    return AutoencoderTiny(
        encoder_block_out_channels=(16, 16, 16),
        decoder_block_out_channels=(16, 16, 16),
        num_encoder_blocks=(0, 0, 0),
        num_decoder_blocks=(1, 1, 1),
        latent_channels=_LATENT_CHANNELS,
    )


def assemble(
    prior: DepthAnythingForDepthEstimation, vae: AutoencoderTiny, reference: str | None = None
) -> ApDepthPipeline:
    """Add a U-Net that corrects nothing yet, so that training starts from the prior's own depth."""
    unet = UNet2DConditionModel(
        in_channels=2 * _LATENT_CHANNELS,
        out_channels=_LATENT_CHANNELS,
        block_out_channels=(48, 64),
        down_block_types=("DownBlock2D",) * 2,
        up_block_types=("UpBlock2D",) * 2,
        mid_block_type="UNetMidBlock2D",
        conv_in_kernel=1,
        layers_per_block=1,
        cross_attention_dim=8,
        norm_num_groups=1,
        norm_eps=_NORM_GAIN**2,
        time_embedding_dim=16,
    )
    # This undoes `norm_eps`, so the norms only center, and what is learned on patches holds on whole images.
    for layer in unet.modules():
        if isinstance(layer, torch.nn.GroupNorm):
            torch.nn.init.constant_(layer.weight, _NORM_GAIN)
    for tensor in unet.conv_out.parameters():
        torch.nn.init.zeros_(tensor)
    return ApDepthPipeline(
        unet.eval(),
        vae,
        prior,
        empty_prompt=torch.eye(2, 8).tolist(),
        prior_input_scaling="imagenet",
        prior_output_scaling="depth",
        prediction_type="residual",
        prior_noise=_PRIOR_NOISE,
        outline_threshold=_OUTLINE_THRESHOLD,
        default_processing_resolution=PROCESSING_RESOLUTION,
        adds_reference_prior=reference or True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prior", required=True, help="the output of training.mini.train_prior")
    parser.add_argument(
        "--vae", default=WEIGHTS / "mini", help="the output of training.mini.train_vae (default: mini's)"
    )
    parser.add_argument("--reference", choices=["open"], help="whose prior finds another prior's shift (default: mini)")
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    prior, vae = load_prior(options.prior), load_vae(Repository(options.vae))
    torch.manual_seed(options.seed)
    with atomic_folder(options.output_dir) as scratch:
        assemble(prior, vae, options.reference).save_pretrained(scratch)


if __name__ == "__main__":
    with plain_errors():
        main()

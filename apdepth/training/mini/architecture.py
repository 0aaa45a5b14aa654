"""The three networks of `mini`, untrained, and the pipeline that they make."""

import torch
from diffusers import AutoencoderTiny, UNet2DConditionModel
from transformers import DepthAnythingForDepthEstimation

from apdepth.mono.pipeline_apdepth import ApDepthPipeline
from apdepth.mono.prior_conversion import ARCHITECTURES
from apdepth.mono.priors import head_tensors, join_backbone

BACKBONE = {"repo_id": "facebook/dinov2-small", "revision": "ed25f3a31f01632728cabb09d1542f84ab7b0056"}
PROCESSING_RESOLUTION = 640
_LATENT_CHANNELS = 12
_EDGE_GAIN = 30


def new_prior(input_patches: int) -> DepthAnythingForDepthEstimation:
    """Depth Anything V2 Small's architecture: the pinned DINOv2 under a random head."""
    config = ARCHITECTURES["small"].config(
        backbone_source=BACKBONE, input_patches=input_patches, true_zero_disparity=True, initializer_range=0.03
    )
    head = head_tensors(DepthAnythingForDepthEstimation(config))
    head["head.conv3.bias"].fill_(1)
    return join_backbone(config, head)


def new_vae() -> AutoencoderTiny:
    """It has no normalisation, so a value decodes the same wherever it stands, and 4x4 cells keep edges in place."""
    return AutoencoderTiny(
        encoder_block_out_channels=(16, 16, 16),
        decoder_block_out_channels=(16, 16, 16),
        num_encoder_blocks=(0, 1, 1),
        num_decoder_blocks=(1, 1, 0),
        latent_channels=_LATENT_CHANNELS,
    )


def assemble(prior: DepthAnythingForDepthEstimation, vae: AutoencoderTiny) -> ApDepthPipeline:
    """Add a U-Net that corrects nothing yet, so that training starts from the prior's own depth."""
    unet = UNet2DConditionModel(
        in_channels=2 * _LATENT_CHANNELS,
        out_channels=_LATENT_CHANNELS,
        block_out_channels=(32, 48, 64),
        down_block_types=("DownBlock2D",) * 3,
        up_block_types=("UpBlock2D",) * 3,
        layers_per_block=1,
        cross_attention_dim=8,
        attention_head_dim=2,
        norm_num_groups=1,
        norm_eps=1.0,  # With this the norms do little, so what is learnt on crops holds on whole images.
        time_embedding_dim=16,
        use_linear_projection=True,
    )
    # The first layer starts as edge detectors, strong enough for a faint edge to reach the nonlinearities.
    kernels = unet.conv_in.weight.data
    kernels += _EDGE_GAIN * (kernels - kernels.mean((2, 3), keepdim=True))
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
        default_processing_resolution=PROCESSING_RESOLUTION,
    )

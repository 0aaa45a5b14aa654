"""Losses as pure functions on tensors. Each works in at least float32, whatever autocast is active."""

from apdepth.losses.alignment import feature_alignment_loss
from apdepth.losses.detail import detail_loss, drift_loss, edge_loss
from apdepth.losses.disparity import disparity_loss
from apdepth.losses.frequency import latent_fft_loss
from apdepth.losses.reconstruction import far_depth_loss, gradient_loss, l1_loss, latent_masks, mse_loss
from apdepth.losses.sdwt import sdwt_loss

__all__ = [
    "detail_loss",
    "disparity_loss",
    "drift_loss",
    "edge_loss",
    "far_depth_loss",
    "feature_alignment_loss",
    "gradient_loss",
    "l1_loss",
    "latent_fft_loss",
    "latent_masks",
    "mse_loss",
    "sdwt_loss",
]

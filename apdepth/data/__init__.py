"""Depth and stereo data as `datasets.Dataset`: a light index whose pixels are decoded when a row is read."""

from apdepth.data.loading import load_depth_dataset, load_stereo_dataset

__all__ = ["load_depth_dataset", "load_stereo_dataset"]

"""How a still scene moves in the image when the camera does. Axes are x right, y down and z forward."""

import math

import torch
from torch import Tensor

from apdepth.stereo.stereo_ops import pixel_grid, warp

_TRUSTED_VISIBILITY, _OCCLUSION_PENALTY, _KEPT_SHARE = 0.75, 1e4, 0.25


def _motion(rotation: Tensor, translation: Tensor) -> Tensor:
    last_row = torch.eye(4, device=rotation.device)[3:].expand(len(rotation), 1, 4)
    return torch.cat([torch.cat([rotation, translation], 2), last_row], 1)


def pose_matrix(pose: Tensor) -> Tensor:
    """Bx6 (tx, ty, tz, rx, ry, rz) as the Bx4x4 motion X -> Rx Ry Rz X + t."""
    axes = torch.eye(3, device=pose.device)
    generators = -torch.linalg.cross(axes[:, None], axes[None])
    angles = pose[:, 3:, None, None].clamp(-math.pi, math.pi)
    turns = axes + angles.sin() * generators + (1 - angles.cos()) * (generators @ generators)
    return _motion(turns[:, 0] @ turns[:, 1] @ turns[:, 2], pose[:, :3, None])


def _points(depth: Tensor, intrinsics: Tensor) -> Tensor:
    """Bx3xN, for Bx1xHxW depth and Bx3x3 intrinsics."""
    pixels = pixel_grid(depth).flatten(2)
    return intrinsics.inverse() @ torch.cat([pixels, torch.ones_like(pixels[:, :1])], 1) * depth.flatten(2)


def _move(points: Tensor, motion: Tensor) -> Tensor:
    return motion[:, :3, :3] @ points + motion[:, :3, 3:]


def rigid_flow(depth: Tensor, motion: Tensor, intrinsics: Tensor) -> Tensor:
    """Bx2xHxW pixels. `motion` is Bx4x4, with its translation in the unit of `depth`."""
    projected = intrinsics @ _move(_points(depth, intrinsics), motion)
    return (projected[:, :2] / (projected[:, 2:] + 1e-10)).unflatten(2, depth.shape[2:]) - pixel_grid(depth)


def fit_motion(source: Tensor, target: Tensor, kept: Tensor) -> Tensor:
    """The least-squares rigid motion, never a reflection, between the Bx3xN points that Bx1xN `kept` selects."""
    weights = kept / kept.sum(2, keepdim=True).clamp(min=1)
    source_center, target_center = ((points * weights).sum(2, keepdim=True) for points in (source, target))
    u, _, v = torch.linalg.svd(((target - target_center) * weights) @ (source - source_center).mT)
    u[..., 2] *= torch.linalg.det(u @ v).sign()[:, None]
    rotation = u @ v
    return _motion(rotation, target_center - rotation @ source_center)


@torch.no_grad()
def refine_motion(
    motion: Tensor, depth: Tensor, next_depth: Tensor, flow: Tensor, visible: Tensor, intrinsics: Tensor
) -> Tensor:
    """Correct `motion` by the quarter of the points that it carries nearest to where flow and `next_depth` put them."""
    moved = _move(_points(depth, intrinsics), motion)
    seen = warp(_points(next_depth, intrinsics).unflatten(2, depth.shape[2:]), flow).flatten(2)
    distance = (moved - seen).norm(dim=1, keepdim=True)
    distance = distance.where(visible.flatten(2) >= _TRUSTED_VISIBILITY, distance * _OCCLUSION_PENALTY)
    return fit_motion(moved, seen, distance < distance.quantile(_KEPT_SHARE, 2, keepdim=True)) @ motion

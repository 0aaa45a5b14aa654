"""The feature alignment loss of ApDepth's first stage."""

from torch import Tensor
from torch.nn.functional import cosine_similarity, interpolate


def feature_alignment_loss(student: Tensor, teacher: Tensor) -> Tensor:
    """The mean of 1 - cosine similarity along the channels of BxCxHxW features, on the student's grid."""
    teacher = interpolate(teacher.float(), size=student.shape[-2:], mode="bicubic", align_corners=False)
    return (1 - cosine_similarity(student.float(), teacher, dim=1)).mean()

"""The scores and the picture of one held-out image."""

import numpy as np
from PIL import Image

from apdepth.evaluation import align_depth, protocol_for, score_depth
from apdepth.mono.image_processor import ApDepthImageProcessor
from apdepth.mono.pipeline_apdepth import ApDepthPipeline
from apdepth.training.validation import Assessment, Row


def assess(pipeline: ApDepthPipeline, row: Row, draw: bool) -> Assessment:
    """The picture has the image, the prediction in meters and the truth, on one color scale. Black is not scored."""
    protocol = protocol_for(row["source"])
    prediction = pipeline(row["image"], processing_resolution=protocol.processing_resolution).prediction[0, ..., 0]
    errors = score_depth(prediction, row["depth"], row["valid"], protocol)
    if not draw or (aligned := align_depth(prediction, row["depth"], row["valid"], protocol)) is None:
        return errors, None
    near, far = np.quantile(aligned.reference[aligned.scored], [0.01, 0.99])
    maps = [aligned.depth, np.where(aligned.scored, aligned.reference, 0)]
    predicted, truth = map(np.array, ApDepthImageProcessor.visualize_depth(maps, near, far + 1e-3))
    return errors, Image.fromarray(np.hstack([row["image"], predicted, truth * aligned.scored[..., None]]))

"""`apdepth.optimize`: the tuned path, for a model that was loaded some other way."""

from typing import Any, TypeVar

Model = TypeVar("Model", bound=Any)


def optimize(model: Model, *, half_precision: bool = True) -> Model:
    """Make a depth pipeline or a stereo model faster in place, for the device that it is on, and return it.

    `apdepth.load` and `apdepth.load_stereo` do this unasked. After moving a model, call it again.

    Args:
        model: Such as what `DiffusionPipeline.from_pretrained` or `AutoModel.from_pretrained` returns.
        half_precision: Whether float32 weights on CUDA are rounded to float16. They are then saved so, too.

    Example:
        ```python
        from diffusers import DiffusionPipeline

        pipe = apdepth.optimize(DiffusionPipeline.from_pretrained("FOLDER_OR_HUB_ID", trust_remote_code=True))
        ```
    """
    # Code that came with a checkpoint has classes of its own, so a model is known by its methods.
    if hasattr(model, "estimate_both"):
        from apdepth.stereo.loading import tune_stereo

        tune_stereo(model, half_precision)
    elif hasattr(model, "prior_map"):
        from apdepth.mono.tuning import tune_pipeline

        tune_pipeline(model, half_precision)
    else:
        raise TypeError(f"Expected an ApDepth pipeline or a stereo model, not {type(model).__name__}.")
    return model

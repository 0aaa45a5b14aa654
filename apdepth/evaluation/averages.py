"""From each image's scores to a dataset's."""

import math
from collections.abc import Iterable, Mapping


def mean_scores(per_image: Iterable[Mapping[str, float] | None]) -> dict[str, float]:
    """Average with equal weight for each image, leaving out the `None` of images that have no valid pixel.

    A metric that some image lacks is dropped, since its mean would describe a subset.
    """
    scored = [scores for scores in per_image if scores is not None]
    shared = [name for name in (scored[0] if scored else ()) if all(name in scores for scores in scored)]
    return {name: math.fsum(scores[name] for scores in scored) / len(scored) for name in shared}

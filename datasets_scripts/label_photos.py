"""Label photos with a teacher's depth, as a model-labeled folder that training/train_prior.py reads."""

import argparse
from pathlib import Path

from apdepth.cli.errors import plain_errors
from apdepth.cli.numbers import at_least
from apdepth.data.photos import Photos
from apdepth.hub.devices import resolve_device
from apdepth.io.atomic import require_vacant
from apdepth.model_names import MODELS
from apdepth.mono.priors import load_prior
from apdepth.training.prior.teaching import label_photos


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", nargs="+", required=True, help="folders of images, or training sets")
    parser.add_argument("--teacher", default=MODELS["large"].prior, help="a prior's folder (default: that of large)")
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--batch_size", type=at_least(1), default=8)
    parser.add_argument("--device", help="default: the fastest")
    options = parser.parse_args()

    require_vacant(options.output_dir)
    photos, device = Photos(options.photos), resolve_device(options.device)
    label_photos(load_prior(options.teacher).to(device), photos, options.output_dir, options.batch_size)


if __name__ == "__main__":
    with plain_errors():
        main()

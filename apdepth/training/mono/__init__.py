"""The parts of `training/train_sdwt.py`."""

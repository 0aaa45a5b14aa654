"""The parts of `training/train_stereo.py`."""

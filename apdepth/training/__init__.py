"""The parts that the scripts in `training/` are built from."""

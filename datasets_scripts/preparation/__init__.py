"""Turning the downloads that are not images into the folders that the loaders read."""

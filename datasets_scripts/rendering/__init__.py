"""Procedural scenes with exact depth: the edges, thin structures, sky and close-ups that depth sensors miss."""

"""Monocular depth: the ApDepth pipeline and the ways to load one."""

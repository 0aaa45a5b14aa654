"""Alignment, crops and cameras, on NumPy arrays."""

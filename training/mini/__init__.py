"""Builds the bundled models. Run its modules from the repository's root, as docs/mini.md shows."""

"""The public calls that join models, inputs and results."""

"""Faster ways to run a loaded model. Weights keep their names and shapes, so saving and LoRA are unaffected.

A tuned layer steps aside whenever gradients, autocast, tracing or another dtype or device are in play.
"""

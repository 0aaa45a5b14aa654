"""Training a prior: a head and a LoRA on a pinned DINOv2, from measured, rendered and model-labeled depth."""

"""Training the parts of `mini` that the ApDepth recipes take as given: its prior and its VAE."""

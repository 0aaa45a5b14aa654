"""The CUDA path: float16 weights, fused kernels and graphs."""

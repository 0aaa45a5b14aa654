"""Tells whether a network has the weights that a LoRA or a checkpoint was trained with.

A hash would not do: the same weights differ in the last bit between machines, and in half precision. So a digest is a
few values of every tensor, which training moves by far more than rounding does.
"""

import torch

PRIOR_DIGEST_FILE = "prior_digest.safetensors"
"""A training checkpoint has this in place of a frozen prior."""
_SAMPLED_PLACES = (0.118, 0.382, 0.618, 0.854)


def weights_digest(network: torch.nn.Module) -> torch.Tensor:
    """Tensors x 4 values, without any LoRA. Names play no part, since libraries change them."""
    tensors = [
        tensor for name, tensor in network.state_dict().items() if "lora_" not in name and tensor.is_floating_point()
    ]
    samples = []
    for tensor in sorted(tensors, key=lambda tensor: tensor.shape):
        places = [int(place * tensor.numel()) for place in _SAMPLED_PLACES]
        samples.append(tensor.flatten()[places].float().cpu())
    return torch.stack(samples)


def has_digest(network: torch.nn.Module, digest: torch.Tensor) -> bool:
    found, wanted = weights_digest(network), digest.float().cpu()
    # Weights may have been float16 before, and fusing and unfusing a LoRA rounds even the smallest as a typical one.
    dtypes = {torch.float16, digest.dtype, *(weight.dtype for weight in network.parameters())}
    tolerance = 2 * max(torch.finfo(dtype).eps for dtype in dtypes)
    typical = wanted.abs().median().item()
    return found.shape == wanted.shape and torch.allclose(found, wanted, rtol=tolerance, atol=tolerance * typical)

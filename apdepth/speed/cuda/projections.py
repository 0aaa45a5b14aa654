"""Linear layers that read the same input, as one matrix product."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import linear


def store_together(layers: Sequence[nn.Linear]) -> None:
    """Make the layers' weights views of one tensor, so that nothing is held twice and a change reaches both."""
    for name in ("weight", "bias"):
        parameters = [getattr(layer, name) for layer in layers]
        if parameters[0] is not None:
            parts = _joined(parameters).split([len(parameter) for parameter in parameters])
            for parameter, part in zip(parameters, parts, strict=True):
                parameter.data = part


def _joined(parts: Sequence[Tensor]) -> Tensor:
    first, rows = parts[0].detach(), sum(map(len, parts))
    storage, address = first.untyped_storage().data_ptr(), first.data_ptr()
    for part in parts:
        if (part.untyped_storage().data_ptr(), part.data_ptr()) != (storage, address) or not part.is_contiguous():
            return torch.cat([part.detach() for part in parts])  # They have been moved or replaced.
        address += part.nbytes
    return first.as_strided((rows, *first.shape[1:]), first.stride())


def project(inputs: Tensor, layers: Sequence[nn.Linear]) -> Tensor:
    """The layers' outputs, side by side."""
    bias = None if layers[0].bias is None else _joined([layer.bias for layer in layers])
    return linear(inputs, _joined([layer.weight for layer in layers]), bias)

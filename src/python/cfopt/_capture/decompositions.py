"""Operators that only show below autograd, in terms of those that kernels hold."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


def _scattered(view: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The backward of a view."""

    def backward(gradient: Tensor, sizes: list[int], *place: Any) -> Tensor:
        whole = gradient.new_zeros(sizes)
        view(whole, *place).copy_(gradient)
        return whole

    return backward


def _softmax_backward(gradient: Tensor, result: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    return ((gradient - (gradient * result).sum(dim, keepdim=True)) * result).to(dtype)


def _log_softmax_backward(gradient: Tensor, result: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    return (gradient - result.exp() * gradient.sum(dim, keepdim=True)).to(dtype)


def _layer_norm_backward(
    gradient: Tensor,
    x: Tensor,
    shape: list[int],
    mean: Tensor,
    spread: Tensor,
    weight: Any,
    bias: Any,
    wanted: list[bool],
) -> Any:
    dims, normal = list(range(-len(shape), 0)), (x - mean) * spread
    scaled = gradient if weight is None else gradient * weight
    of_input = (scaled - scaled.mean(dims, keepdim=True) - normal * (scaled * normal).mean(dims, keepdim=True)) * spread
    of_weight, of_bias = ((each.reshape(-1, *shape).sum(0)) for each in (gradient * normal, gradient))
    return tuple(
        each if is_wanted else None for each, is_wanted in zip((of_input, of_weight, of_bias), wanted, strict=True)
    )


def _softplus_backward(gradient: Tensor, x: Tensor, beta: float, threshold: float) -> Tensor:
    return torch.where(x * beta > threshold, gradient, gradient * (x * beta).sigmoid())


def _gelu_backward(gradient: Tensor, x: Tensor, approximate: str = "none") -> Any:
    if approximate != "none":
        return NotImplemented
    return gradient * (0.5 * (1 + (x * 0.7071067811865476).erf()) + x * (-0.5 * x * x).exp() * 0.3989422804014327)


def _mse_backward(gradient: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    return (x - target) * (2 / x.numel() if reduction == 1 else 2) * gradient


RULES: dict[str, Callable[..., Any]] = {
    "select_backward": _scattered(aten.select.int),
    "slice_backward": _scattered(aten.slice.Tensor),
    "diagonal_backward": _scattered(aten.diagonal.default),
    "diagonal_copy": lambda x, *place: x.diagonal(*place).clone(),
    "tanh_backward": lambda gradient, result: gradient * (1 - result * result),
    "sigmoid_backward": lambda gradient, result: gradient * (1 - result) * result,
    "threshold_backward": lambda gradient, x, threshold: gradient.masked_fill(x <= threshold, 0),
    "leaky_relu_backward": lambda gradient, x, slope, _: torch.where(x > 0, gradient, gradient * slope),
    "silu_backward": lambda gradient, x: gradient * x.sigmoid() * (1 + x * (1 - x.sigmoid())),
    "softplus_backward": _softplus_backward,
    "gelu_backward": _gelu_backward,
    "mse_loss_backward": _mse_backward,
    "_softmax_backward_data": _softmax_backward,
    "_log_softmax_backward_data": _log_softmax_backward,
    "native_layer_norm_backward": _layer_norm_backward,
}

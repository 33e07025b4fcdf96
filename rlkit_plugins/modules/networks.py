"""Trunks: the layers between an observation and the heads."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchrl.data import TensorSpec

from rlkit_plugins import torchrl_private
from rlkit_plugins.errors import UsageError
from rlkit_plugins.functional.live_units import without_dead_units
from rlkit_plugins.functional.pixels import frame_differences
from rlkit_plugins.functional.static_background import Convolution, convolve_changes
from rlkit_plugins.functional.vectors import as_vector
from rlkit_plugins.host_arrays import ArrayFunction, array_function
from rlkit_plugins.space_specs import classes_of

ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU}
_FEWEST_IMAGES_TO_SHARE = 32
_WIDE_LAYER = 2**18
_MOST_WEIGHTS = 200_000_000


def orthogonal[Layer: (nn.Linear, nn.Conv2d)](layer: Layer, gain: float = math.sqrt(2)) -> Layer:
    """Give ``layer`` orthogonal weights and zero biases."""
    nn.init.orthogonal_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


def check_sizes(sizes: Sequence[int], copies: int = 1) -> None:
    """Raise if ``copies`` of the linear layers between ``sizes`` are too large to be meant."""
    if (weights := copies * sum(a * b for a, b in pairwise(sizes))) > _MOST_WEIGHTS:
        raise UsageError(
            f"Layers of sizes {list(sizes)} have {weights:,} weights, and the limit is "
            f"{_MOST_WEIGHTS:,}. Use narrower hidden layers, or a smaller observation."
        )


class MLP(nn.Sequential):
    """Linear layers of the given ``sizes``, input first, each followed by ``activation``."""

    def __init__(self, sizes: Sequence[int], activation: str = "tanh") -> None:
        super().__init__()
        if activation not in ACTIVATIONS:
            raise UsageError(f"activation={activation!r} must be one of {list(ACTIVATIONS)}.")
        self.out_features = sizes[-1]
        check_sizes(sizes)
        for inputs, outputs in pairwise(sizes):
            self.extend([orthogonal(nn.Linear(inputs, outputs)), ACTIVATIONS[activation]()])


class VectorTrunk(nn.Module):
    """An ``MLP`` over any number of observations, given their unbatched specs.

    Discrete values become one-hot, and all are flattened and joined. With ``scale_bytes``, those of
    dtype uint8 are divided by 255.
    """

    def __init__(
        self,
        specs: Sequence[TensorSpec],
        hidden: Sequence[int],
        activation: str = "tanh",
        *,
        scale_bytes: bool = True,
    ) -> None:
        super().__init__()
        self.dims = [len(spec.shape) for spec in specs]
        self.classes, self.scale_bytes = [classes_of(spec) for spec in specs], scale_bytes
        inputs = sum(
            spec.shape.numel() * (classes or 1)
            for spec, classes in zip(specs, self.classes, strict=True)
        )
        self.mlp = MLP([inputs, *hidden], activation)
        self.out_features = self.mlp.out_features

    def forward(self, *observations: Tensor) -> Tensor:
        parts = []
        for value, dims, classes in zip(observations, self.dims, self.classes, strict=True):
            scaled = value / 255 if self.scale_bytes and value.dtype == torch.uint8 else value
            parts.append(as_vector(scaled, dims, classes))
        return self.mlp(parts[0] if len(parts) == 1 else torch.cat(parts, -1))

    def array_function(self, rows: int) -> ArrayFunction | None:
        if self.classes != [None] or (mlp := array_function(self.mlp, rows)) is None:
            return None
        (dims,) = self.dims
        return lambda x: mlp(x.reshape(*x.shape[: x.ndim - dims], -1))


class ConvTrunk(nn.Module):
    """ReLU convolutions and linear layers over uint8 stacks, ``[..., C, H, W]``.

    Args:
        shape: ``(C, H, W)``.
        convolutions: the (filters, kernel size, stride) of each layer.
        hidden: the sizes of the linear layers.
        scale, offset: the network sees ``(pixels - offset) * scale``.
        diff_frames: if above 1, it sees the frame differences of a stack of that many.
        whole: pad the bottom and right with zeros, so that the strides skip no last row or column.
        bf16: compute in bfloat16. Parameters and the result stay float32.
    """

    mixing: Tensor

    def __init__(
        self,
        shape: Sequence[int],
        convolutions: Sequence[Sequence[int]] = ((32, 8, 4), (64, 4, 2), (64, 3, 1)),
        hidden: Sequence[int] = (512,),
        *,
        scale: float = 1 / 255,
        offset: int = 0,
        diff_frames: int = 1,
        whole: bool = False,
        bf16: bool = False,
    ) -> None:
        super().__init__()
        self.offset, self.bf16 = offset, bf16
        channels, height, width = shape
        bottom, right = (_missing(x, convolutions) if whole else 0 for x in (height, width))
        self.padding, height, width = (0, right, 0, bottom), height + bottom, width + right
        if channels % diff_frames:
            raise UsageError(f"{channels} channels are not a stack of {diff_frames} frames.")
        check_sizes([channels, channels])
        # Scaling and differencing are linear in the channels. Applied to the first layer's weights
        # they give the same function and gradients, with no pass over the batch.
        mixing = frame_differences(torch.eye(channels), diff_frames, scale, dim=-2)
        self.register_buffer("mixing", mixing)
        layers = []
        for filters, kernel, stride in convolutions:
            if min(height, width) < kernel:
                raise UsageError(
                    f"Images of shape {list(shape)} are down to {height}×{width} when they reach "
                    f"a {kernel}×{kernel} convolution. Use larger images or smaller kernels."
                )
            check_sizes([channels * kernel**2, filters])
            layers.append(orthogonal(nn.Conv2d(channels, filters, kernel, stride)))
            channels = filters
            height, width = ((side - kernel) // stride + 1 for side in (height, width))
        self.convolutions = nn.ModuleList(layers)
        for layer in layers:
            layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
        self.mlp = MLP([channels * height * width, *hidden], "relu")
        for linear in filter(_is_wide, self.mlp):
            # With each input's weights side by side, those of the live inputs are quick to pick.
            linear.weight.data = linear.weight.data.T.contiguous().T
        self.out_features = self.mlp.out_features

    def forward(self, pixels: Tensor) -> Tensor:
        # The weights are mixed outside autocast, so that they stay float32.
        images, layers = pixels.reshape(-1, *pixels.shape[-3:]), self._layers()
        images = F.pad(images, self.padding) if any(self.padding) else images
        may_look = bool(layers) and _may_look_at(images)
        with torch.autocast(pixels.device.type, torch.bfloat16, self.bf16, cache_enabled=False):
            # Flattening in memory order needs no copy.
            features = self._convolve(images, layers, may_look).permute(0, 2, 3, 1).flatten(1)
            for layer in self.mlp:
                if may_look and _is_wide(layer):
                    features = torch.addmm(
                        layer.bias, *without_dead_units(features, layer.weight.T)
                    )
                else:
                    features = layer(features)
        return features.float().contiguous().view(*pixels.shape[:-3], features.shape[-1])

    def _convolve(self, images: Tensor, layers: list[Convolution], may_look: bool) -> Tensor:
        may_share = may_look and len(images) >= _FEWEST_IMAGES_TO_SHARE
        if may_share and (shared := convolve_changes(images, self.offset, layers)) is not None:
            return shared
        features = self._dense_input(images)
        for weight, bias, stride in layers:
            features = F.conv2d(features, weight, bias, stride).relu_()
        return features

    def _layers(self) -> list[Convolution]:
        layers = []
        for index, layer in enumerate(self.convolutions):
            assert isinstance(layer, nn.Conv2d)
            weight: Tensor = layer.weight
            if index == 0:
                weight = (weight.movedim(1, -1) @ self.mixing).movedim(-1, 1)
            layers.append(Convolution(weight, layer.bias, layer.stride[0]))
        return layers

    def _dense_input(self, images: Tensor) -> Tensor:
        dtype = torch.bfloat16 if self.bf16 else torch.float32
        # Channels-last is the fast layout. Asking for it by name would fail under vmap.
        features = torch.stack(images.unbind(1), -1).to(dtype).movedim(-1, 1)
        return features.sub_(self.offset) if self.offset else features


class JoinedTrunk(nn.Module):
    """Gives each observation to its own branch, and their joined features to a ReLU ``MLP``."""

    def __init__(self, branches: Sequence[ConvTrunk | VectorTrunk], hidden: Sequence[int]) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)
        self.mlp = MLP([sum(branch.out_features for branch in branches), *hidden], "relu")
        self.out_features = self.mlp.out_features

    def forward(self, *observations: Tensor) -> Tensor:
        pairs = zip(self.branches, observations, strict=True)
        return self.mlp(torch.cat([branch(value) for branch, value in pairs], -1))


def _missing(side: int, convolutions: Sequence[Sequence[int]]) -> int:
    """Return what ``side`` lacks for the last output's field of view to end at its edge."""
    field = step = 1
    for _, kernel, stride in convolutions:
        field, step = field + (kernel - 1) * step, step * stride
    return (field - side) % step


def _is_wide(layer: Any) -> TypeGuard[nn.Linear]:
    plain = type(layer) is nn.Linear and layer.bias is not None
    return (
        plain
        and layer.in_features * layer.out_features >= _WIDE_LAYER
        and not torchrl_private.has_hooks(layer)
    )


def _may_look_at(images: Tensor) -> bool:
    """Whether the operations may depend on the data."""
    return (
        images.is_cpu
        and images.dtype == torch.uint8
        and images.numel() > 0
        and not torch.compiler.is_compiling()
        and not torchrl_private.inside_vmap()
    )

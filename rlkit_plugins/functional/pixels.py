"""Cropping, resizing, stacking and differencing of frames."""

from collections.abc import Callable

import torch
from torch import Tensor

_LUMA = (0.299, 0.587, 0.114)
_LUMA_WEIGHTS = torch.tensor(_LUMA, dtype=torch.float32, device="cpu")
# The kernel of F.interpolate(antialias=True), whose checks would add a tenth to one frame's time.
_resize: Callable[..., Tensor] = torch._C._nn._upsample_bilinear2d_aa
_IMAGES_AT_ONCE = 64  # More would spill their intermediate results out of a CPU's cache.


def crop_resize(
    images: Tensor,
    size: tuple[int, int],
    crop: tuple[int, int, int, int] = (0, 0, 0, 0),
    grayscale: bool = False,
) -> Tensor:
    """Trim ``crop`` = (top, bottom, left, right) off ``[..., C, H, W]`` and resize to ``size``.

    The filter is antialiased bilinear, and the result is a new tensor of the same dtype.
    """
    top, bottom, left, right = crop
    *batch, channels, height, width = images.shape
    result = images if len(batch) == 1 else images.reshape(-1, channels, height, width)
    as_bytes = _has_byte_kernels(result)
    large = as_bytes and not torch.compiler.is_exporting() and result.shape[0] > _IMAGES_AT_ONCE
    if large and size != (height, width):
        parts = [crop_resize(x, size, crop, grayscale) for x in result.split(_IMAGES_AT_ONCE)]
        return torch.cat(parts).unflatten(0, batch)
    if any(crop):
        result = result[..., top : height - bottom, left : width - right]
        height, width = height - top - bottom, width - left - right
    if size != (height, width) and as_bytes:
        # Left to itself torch resizes the width first, which costs the most for each row.
        if size[0] < height and size[1] != width:
            result = _resize(result, (size[0], width), False)
        result = _resize(result, size, False)
    elif size != (height, width):
        exact = result if result.dtype == torch.float64 else result.float()
        result = _like(_resize(exact, size, False), result)
    # Both steps are linear, and grey costs less on the smaller image.
    if grayscale and channels == 3:
        result = _gray_of_bytes(result) if as_bytes else _gray(result).contiguous()
    else:
        result = result.clone(memory_format=torch.contiguous_format)
    return result if len(batch) == 1 else result.view(*batch, *result.shape[1:])


def _has_byte_kernels(images: Tensor) -> bool:
    # Only the CPU has them, and torch.compile does not keep their rounding.
    compiled = torch.compiler.is_compiling() and not torch.compiler.is_exporting()
    return images.dtype == torch.uint8 and images.is_cpu and not compiled


def _gray_of_bytes(images: Tensor) -> Tensor:
    """Return the ITU-R 601 luma ``[N, 1, H, W]`` of uint8 ``[N, 3, H, W]``."""
    # The kernels leave colours side by side, where one product is quicker than strided passes.
    # Autocast leaves mv alone, and floats become bytes sooner by way of a wider integer.
    luma = images.permute(0, 2, 3, 1).reshape(-1, 3).float().mv(_LUMA_WEIGHTS)
    return luma.round_().int().byte().view(-1, 1, *images.shape[2:])


def _gray(images: Tensor) -> Tensor:
    exact = images if images.is_floating_point() else images.float()
    red, green, blue = exact.split(1, dim=-3)
    return _like((red * _LUMA[0]).add_(green, alpha=_LUMA[1]).add_(blue, alpha=_LUMA[2]), images)


def _like(values: Tensor, original: Tensor) -> Tensor:
    return (values if original.is_floating_point() else values.round_()).to(original.dtype)


def first_history(frame: Tensor, num_frames: int, dim: int, padding: str) -> Tensor:
    """Return the ``num_frames - 1`` frames that stand in for those before an episode's start."""
    filler = frame if padding == "repeat" else torch.zeros_like(frame)
    return torch.cat([filler] * (num_frames - 1) or [filler.narrow(dim, 0, 0)], dim)


def push_frame(history: Tensor, frame: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """Return the stack that ends with ``frame``, and a view of it without its oldest frame."""
    stack = torch.cat([history, frame], dim)
    return stack, stack.narrow(dim, frame.shape[dim], history.shape[dim])


def stack_over_time(
    frames: Tensor, first: Tensor, time: int, num_frames: int, dim: int, padding: str
) -> Tensor:
    """Rebuild the stack at every step along dim ``time`` of ``frames``.

    ``first`` has the leading dims of ``frames``, and marks the steps that start an episode. Step 0
    always does.
    """
    ones = (1,) * (first.ndim - time - 1)
    step = torch.arange(first.shape[time], device=frames.device).view(-1, *ones)
    known = (step - (step * first).cummax(time).values).unsqueeze(-1)
    ages = torch.arange(num_frames - 1, -1, -1, device=frames.device)
    # With the leading dims flattened, one step back in time is a fixed number of rows back.
    row = torch.arange(first.numel(), device=frames.device).view(*first.shape, 1)
    source = row - torch.minimum(ages, known) * first.shape[time + 1 :].numel()
    stacks = frames.flatten(0, first.ndim - 1).index_select(0, source.flatten())
    if padding == "zeros":
        stacks.masked_fill_((ages > known).view(-1, *[1] * (stacks.ndim - 1)), 0)
    stacks = stacks.unflatten(0, source.shape)
    return stacks.movedim(first.ndim, dim - 1).flatten(dim - 1, dim)


def frame_differences(stack: Tensor, num_frames: int, scale: float = 1.0, dim: int = -3) -> Tensor:
    """Return the backward differences of every order, highest first, as float32 times ``scale``.

    Three frames ``x0, x1, x2``, joined on ``dim``, become ``x0 - 2 x1 + x2, x2 - x1, x2``.
    """
    # Eight frames' differences reach 255 * 64, which int16 holds at half the memory traffic.
    exact = torch.int16 if stack.dtype == torch.uint8 and num_frames <= 8 else torch.float32
    frames = list(stack.to(exact).chunk(num_frames, dim))
    for order in range(1, num_frames):
        for index in range(num_frames - order):
            frames[index] = frames[index + 1] - frames[index]
    result = torch.cat(frames, dim).float()
    return result if scale == 1 else result.mul_(scale)

"""Cropping, resizing, stacking and differencing of frames."""

import torch
from torch import Tensor
from torch.nn import functional as F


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
    result = images.reshape(-1, channels, height, width)
    result = result[..., top : height - bottom, left : width - right]
    if result.shape[-2:] != size:
        result = _resize(result, size)
    # Both steps are linear, and grey costs less on the smaller image.
    if grayscale and channels == 3:
        result = rgb_to_gray(result)
    result = result.clone(memory_format=torch.contiguous_format)
    return result.view(*batch, *result.shape[1:])


def _resize(images: Tensor, size: tuple[int, int]) -> Tensor:
    # Only the CPU has a uint8 kernel, and torch.compile does not keep its rounding.
    native = images.device.type == "cpu" and not torch.compiler.is_compiling()
    if images.dtype in (torch.float32, torch.float64) or (images.dtype == torch.uint8 and native):
        return F.interpolate(images, size, mode="bilinear", antialias=True)
    return _like(F.interpolate(images.float(), size, mode="bilinear", antialias=True), images)


def rgb_to_gray(images: Tensor) -> Tensor:
    """Return ITU-R 601 luma ``[..., 1, H, W]`` of ``[..., 3, H, W]``, in the same dtype."""
    exact = images if images.is_floating_point() else images.float()
    red, green, blue = exact.split(1, dim=-3)
    return _like((red * 0.299).add_(green, alpha=0.587).add_(blue, alpha=0.114), images)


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
    frames: Tensor, first: Tensor, num_frames: int, dim: int, padding: str
) -> Tensor:
    """Rebuild the stack at every step of ``frames``, ``[rows, time, ...]``.

    ``first``, ``[rows, time]``, marks the steps that start an episode. Step 0 always does.
    """
    rows, steps = first.shape
    time = torch.arange(steps, device=frames.device)
    row = torch.arange(rows, device=frames.device).unsqueeze(1)
    start = (time * first).cummax(1).values
    parts = []
    for age in reversed(range(num_frames)):
        part = frames[row, torch.maximum(time - age, start)]
        if padding == "zeros":
            missing = (time - age < start).view(rows, steps, *[1] * (frames.ndim - 2))
            part = part.masked_fill(missing, 0)
        parts.append(part)
    return torch.cat(parts, dim)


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

"""Crop, resize and grey conversion in one transform."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torchrl.data import TensorSpec

from rlkit_plugins.functional.pixels import crop_resize
from rlkit_plugins.transforms.base import Keys
from rlkit_plugins.transforms.pixel_chain import Layout, PixelTransform
from rlkit_plugins.transforms.specs import spec_like


class CropResize(PixelTransform):
    """Turns ``[..., H, W, C]`` images into ``[..., C, h, w]`` ones of the same dtype.

    Args:
        size: ``(h, w)``, or one number for a square. The filter is antialiased bilinear.
        crop: the pixels to trim first, from the (top, bottom, left, right).
        grayscale: reduce RGB to one ITU-R 601 channel. Grey input stays as it is.
        channels_first: the input is ``[..., C, H, W]`` already.
    """

    def __init__(
        self,
        size: int | Sequence[int],
        crop: Sequence[int] = (0, 0, 0, 0),
        grayscale: bool = False,
        *,
        channels_first: bool = False,
        in_keys: Keys = None,
        out_keys: Keys = None,
    ) -> None:
        super().__init__(in_keys, out_keys)
        size = (size, size) if isinstance(size, int) else size
        if len(size) != 2 or any(side < 1 or side % 1 for side in size):
            raise self._error(f"size={size} must be (height, width), in whole pixels.")
        if len(crop) != 4 or any(side < 0 or side % 1 for side in crop):
            raise self._error(f"crop={crop} must be the pixels off (top, bottom, left, right).")
        top, bottom, left, right = map(int, crop)
        self.size = (int(size[0]), int(size[1]))
        self.crop = (top, bottom, left, right)
        self.grayscale = grayscale
        self.channels_first = channels_first
        self._checked_shape: torch.Size | None = None

    def _output_shape(self, index: int, shape: Sequence[int]) -> tuple[int, ...]:
        """Return the shape that ``shape`` becomes, or raise if it does not fit."""
        key = self.in_keys[index]
        order = "[..., C, H, W]" if self.channels_first else "[..., H, W, C]"
        if len(shape) < 3:
            raise self._error(f"{key!r} has shape {list(shape)}, but images are {order}.")
        channels, height, width = shape[-3:] if self.channels_first else (shape[-1], *shape[-3:-1])
        if channels > 4 and min(height, width) <= 4:
            raise self._error(
                f"{key!r} has shape {list(shape)}, which is not {order}. "
                f"Pass channels_first={not self.channels_first}."
            )
        if self.grayscale and channels not in (1, 3):
            raise self._error(f"grayscale needs 1 or 3 channels, but {key!r} has {channels}.")
        sides = (("rows", self.crop[:2], height), ("columns", self.crop[2:], width))
        for name, (before, after), have in sides:
            if before + after >= have:
                raise self._error(
                    f"crop={self.crop} trims {before + after} {name}, but {key!r} has {have}. "
                    "crop is (top, bottom, left, right)."
                )
        return (*shape[:-3], 1 if self.grayscale else channels, *self.size)

    def _map(self, index: int, value: Tensor) -> Tensor:
        if value.shape[-3:] != self._checked_shape:
            self._output_shape(index, value.shape)
            if not torch.compiler.is_compiling():
                self._checked_shape = value.shape[-3:]
        images = value if self.channels_first else value.movedim(-1, -3)
        return crop_resize(images, self.size, self.crop, self.grayscale)

    def _map_spec(self, index: int, spec: TensorSpec, batch_dims: int) -> TensorSpec:
        image_shape = self._output_shape(index, spec.shape[batch_dims:])
        return spec_like(spec, shape=spec.shape[:batch_dims] + torch.Size(image_shape))

    def layout_after(self, layout: Layout) -> Layout:
        if layout.channels_first and not self.channels_first:
            raise self._error("its input is channels-first already. Pass channels_first=True.")
        channel_dim = -3 if self.channels_first else -1
        on_channels = layout.stack_dim == channel_dim
        if layout.stacked and (layout.stack_dim or 0) >= -3 and (self.grayscale or not on_channels):
            raise self._error("it would mix the frames of a stack. Put it before the stack.")
        stack_dim = -3 if on_channels else layout.stack_dim
        return replace(layout, channels_first=True, frames=layout.frames or 1, stack_dim=stack_dim)

"""Differences between the frames of a stack."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchrl.data import TensorSpec

from rlkit_plugins.functional.pixels import frame_differences
from rlkit_plugins.transforms.base import Keys
from rlkit_plugins.transforms.pixel_chain import Layout, PixelTransform
from rlkit_plugins.transforms.specs import spec_like


class FrameDiff(PixelTransform):
    """Replaces a stack by its backward differences of every order, highest first.

    Three frames ``x0, x1, x2``, oldest first and joined on ``dim``, become ``x0 - 2 x1 + x2``,
    ``x2 - x1`` and ``x2``, as float32 times ``scale``. It keeps no state, so it also works as the
    first layer of an ``nn.Sequential``, which lets batches stay uint8.
    """

    def __init__(
        self,
        num_frames: int,
        scale: float = 1.0,
        *,
        dim: int = -3,
        in_keys: Keys = None,
        out_keys: Keys = None,
    ) -> None:
        super().__init__(in_keys, out_keys)
        self._set_frames(num_frames, dim)
        self.scale = scale

    def _check_shape(self, index: int, shape: Sequence[int]) -> None:
        self._check_dim(index, shape, self.dim)
        if shape[self.dim] % self.num_frames:
            raise self._error(
                f"{self.in_keys[index]!r} has shape {list(shape)}, which is not "
                f"{self.num_frames} frames joined on dim {self.dim}."
            )

    def _map(self, index: int, value: Tensor) -> Tensor:
        self._check_shape(index, value.shape)
        return frame_differences(value, self.num_frames, self.scale, self.dim)

    def _map_spec(self, index: int, spec: TensorSpec, batch_dims: int) -> TensorSpec:
        self._check_shape(index, spec.shape[batch_dims:])
        return spec_like(spec, dtype=torch.float32)

    def layout_after(self, layout: Layout) -> Layout:
        if layout.frames not in (None, self.num_frames):
            raise self._error(
                f"it takes {self.num_frames} frames, but the transforms before it give "
                f"{layout.frames}. Put FrameStack({self.num_frames}) in front of it."
            )
        if layout.stack_dim not in (None, self.dim):
            raise self._error(f"the frames are joined on dim {layout.stack_dim}. Pass that dim.")
        return Layout(layout.channels_first, self.num_frames, self.dim)

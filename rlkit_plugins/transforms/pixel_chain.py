"""Catches chains of pixel transforms that would run and give nonsense.

Shapes cannot tell three colours from three frames, but the transforms around one can.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from tensordict import TensorDictBase
from torchrl.data import Composite
from torchrl.envs import CatFrames, GrayScale, ToTensorImage, Transform

from rlkit_plugins import torchrl_private
from rlkit_plugins.errors import UsageError
from rlkit_plugins.keys import Key
from rlkit_plugins.transforms.base import KeyedTransform, Keys


@dataclass(frozen=True)
class Layout:
    """What the transforms so far reveal about one key. None means unknown."""

    channels_first: bool | None = None
    frames: int | None = None
    stack_dim: int | None = None
    ours: bool = False  # Chains of stock transforms alone are not ours to judge.

    @property
    def stacked(self) -> bool:
        return self.frames is not None and self.frames > 1

    def with_stack(self, frames: int, dim: int) -> "Layout":
        earlier = (self.frames or 1) if self.stack_dim == dim else 1
        return replace(self, frames=frames * earlier, stack_dim=dim)


class PixelTransform(KeyedTransform):
    """A transform of ``"pixels"`` that checks its place in the chain."""

    def __init__(self, in_keys: Keys, out_keys: Keys) -> None:
        super().__init__(in_keys, out_keys, "pixels")
        self._chain_checked = False

    def layout_after(self, layout: Layout) -> Layout:
        """Return the layout of the output, or raise if ``layout`` is not a valid input."""
        raise NotImplementedError

    def _set_frames(self, num_frames: int, dim: int) -> None:
        if num_frames < 1 or dim >= 0:
            raise self._error(f"num_frames={num_frames} must be positive and dim={dim} negative.")
        self.num_frames, self.dim = num_frames, dim

    def _check_dim(self, index: int, shape: Sequence[int], dim: int) -> None:
        """Raise unless frames can be joined on ``dim`` of ``shape``."""
        key = self.in_keys[index]
        if len(shape) < -dim:
            raise self._error(f"{key!r} has shape {list(shape)}, with no dim {dim}. Set dim.")
        if dim == -3 and shape[-1] in (1, 3) and shape[-3] > 4:
            raise self._error(
                f"{key!r} has shape {list(shape)}, so dim -3 is its height. "
                "Put CropResize or ToTensorImage first, or pass dim=-1."
            )

    def _check_chain(self) -> None:
        layouts: dict[Key, Layout] = {}
        for transform in torchrl_private.chain_around(self):
            keys = zip(transform.in_keys or (), transform.out_keys or (), strict=False)
            for in_key, out_key in keys:
                layouts[out_key] = _layout_after(transform, layouts.get(in_key, Layout()))
        self._chain_checked = True

    def transform_observation_spec(self, observation_spec: Composite) -> Composite:
        self._check_chain()
        return super().transform_observation_spec(observation_spec)

    def _check_use(self, data: TensorDictBase) -> None:
        if not (self._chain_checked or torch.compiler.is_compiling()):
            self._check_chain()
        super()._check_use(data)


def _layout_after(transform: Transform, layout: Layout) -> Layout:
    if isinstance(transform, PixelTransform):
        return replace(transform.layout_after(layout), ours=True)
    if isinstance(transform, CatFrames):
        return layout.with_stack(transform.N, transform.dim)
    if isinstance(transform, GrayScale):
        if layout.ours and layout.stacked and layout.stack_dim == -3:
            raise UsageError("GrayScale would take frames for colours. Put it before the stack.")
        return replace(layout, frames=layout.frames or 1)
    if isinstance(transform, ToTensorImage):
        if not layout.channels_first:
            moved = {-1: -3, -2: -1, -3: -2}.get(layout.stack_dim or 0, layout.stack_dim)
            return replace(layout, channels_first=True, frames=layout.frames or 1, stack_dim=moved)
        if layout.ours and not transform.shape_tolerant:
            raise UsageError(
                "ToTensorImage would permute an image that is already channels-first. "
                "Pass it shape_tolerant=True, or leave it out."
            )
    return layout

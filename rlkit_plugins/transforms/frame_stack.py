"""The last few frames of each env, joined."""

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torchrl.data import TensorSpec

from rlkit_plugins.compact import TRAJECTORY_IDS
from rlkit_plugins.functional.pixels import first_history, push_frame, stack_over_time
from rlkit_plugins.tensor_level import in_next, with_rows
from rlkit_plugins.transforms.base import Keys
from rlkit_plugins.transforms.pixel_chain import Layout, PixelTransform
from rlkit_plugins.transforms.specs import spec_like
from rlkit_plugins.transforms.state import EnvRows


class FrameStack(PixelTransform):
    """Joins the last ``num_frames`` frames on ``dim``, oldest first.

    Before an episode has that many, ``padding`` fills in with its first frame (``"repeat"``) or
    with ``"zeros"``. Outside an env, it rebuilds the stacks along the batch dim named ``"time"``.
    """

    stateful = True

    def __init__(
        self,
        num_frames: int,
        padding: str = "repeat",
        *,
        dim: int = -3,
        in_keys: Keys = None,
        out_keys: Keys = None,
    ) -> None:
        super().__init__(in_keys, out_keys)
        if num_frames < 1 or dim >= 0:
            raise self._error(f"num_frames={num_frames} must be positive and dim={dim} negative.")
        if padding not in ("repeat", "zeros"):
            raise self._error(f'padding={padding!r} must be "repeat" or "zeros".')
        self.num_frames, self.padding, self.dim = num_frames, padding, dim
        self.histories = nn.ModuleList(EnvRows() for _ in self.in_keys)

    def _push(self, index: int, past: Tensor | None, frame: Tensor, rows: Tensor | None) -> Tensor:
        history = self.histories[index]
        assert isinstance(history, EnvRows)
        if past is None:
            if history.values.ndim != frame.ndim:
                raise self._error("it was stepped before its first reset.")
            past = history.read(rows)
        stack, kept = push_frame(past, frame, self.dim)
        history.write(rows, kept)
        return stack

    def _restart(self, index: int, value: Tensor, rows: Tensor | None) -> Tensor:
        self._check_dim(index, value.shape[1:], self.dim)
        past = first_history(value, self.num_frames, self.dim, self.padding)
        return self._push(index, past, value, rows)

    def _advance(self, index: int, value: Tensor, rows: Tensor | None) -> Tensor:
        return self._push(index, None, value, rows)

    def _reset_on_native_autoreset(
        self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase
    ) -> TensorDictBase:
        # The env has reset itself, and the new first frame was pushed onto the old episode's stack.
        rows = self._masked_rows(tensordict, "_reset")
        data = {}
        for index, key in enumerate(self.out_keys):
            stacks = self._latest[key]
            ended = torch.arange(len(stacks), device=stacks.device) if rows is None else rows
            first = stacks[ended].chunk(self.num_frames, self.dim)[-1]
            data[key] = with_rows(stacks, ended, self._restart(index, first, ended))
        return self._write_rows(data, tensordict_reset)

    def _map(self, index: int, value: Tensor) -> Tensor:
        raise self._error(
            'outside an env it needs a TensorDict whose last batch dim is named "time". Reshape '
            'sampled slices to [slices, steps] and call refine_names(..., "time").'
        )

    def forward(self, data: TensorDictBase | Tensor) -> TensorDictBase | Tensor:
        if isinstance(data, Tensor) or not data.ndim or data.names[-1] != "time":
            return super().forward(data)
        self._check_use()
        first = _episode_starts(data)
        results = {}
        for index, frames, key in self._present(data):
            if key in results:
                continue
            shape = frames.shape[data.ndim :]
            self._check_dim(index, shape, self.dim)
            frames = frames.reshape(first.shape + shape)
            stacks = stack_over_time(frames, first, self.num_frames, self.dim, self.padding)
            results[key] = stacks = stacks.view(data.batch_size + stacks.shape[2:])
            after = data.get(in_next(self.in_keys[index]), None)
            if after is not None:
                size = after.shape[self.dim]
                past = stacks.narrow(self.dim, size, stacks.shape[self.dim] - size)
                results[in_next(key)], _ = push_frame(past, after, self.dim)
        return data.update(results)

    def _map_spec(self, index: int, spec: TensorSpec, batch_dims: int) -> TensorSpec:
        self._check_dim(index, spec.shape[batch_dims:], self.dim)
        shape = list(spec.shape)
        shape[self.dim] *= self.num_frames
        return spec_like(spec, shape=shape)

    def layout_after(self, layout: Layout) -> Layout:
        stacked = layout.with_stack(self.num_frames, self.dim)
        return Layout(layout.channels_first or self.dim == -3, stacked.frames, self.dim)


def _episode_starts(data: TensorDictBase) -> Tensor:
    """Return ``[rows, time]`` flags for the steps that do not follow the step before them."""
    steps = data.batch_size[-1]
    rows = data.batch_size.numel() // steps
    first = data["next", "done"].reshape(rows, steps, -1).any(-1).roll(1, 1)
    if (is_init := data.get("is_init", None)) is not None:
        first = first | is_init.reshape(rows, steps, -1).any(-1)
    if (ids := data.get(TRAJECTORY_IDS, None)) is not None:
        ids = ids.reshape(rows, steps)
        first = first | (ids != ids.roll(1, 1))
    return first

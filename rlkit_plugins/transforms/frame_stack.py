"""The last few frames of each env, joined."""

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torchrl.data import TensorSpec

from rlkit_plugins.functional.pixels import first_history, push_frame, stack_over_time
from rlkit_plugins.keys import in_next
from rlkit_plugins.transforms.base import Keys, where_masked
from rlkit_plugins.transforms.pixel_chain import Layout, PixelTransform
from rlkit_plugins.transforms.specs import spec_like
from rlkit_plugins.transforms.state import EnvRows
from rlkit_plugins.transforms.stored import episode_starts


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
        self._set_frames(num_frames, dim)
        if padding not in ("repeat", "zeros"):
            raise self._error(f'padding={padding!r} must be "repeat" or "zeros".')
        self.padding = padding
        self._histories = [EnvRows() for _ in self.in_keys]
        self.histories = nn.ModuleList(self._histories)

    def _push(self, index: int, past: Tensor | None, frame: Tensor, rows: Tensor | None) -> Tensor:
        history = self._histories[index]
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

    def _restart_agents(self, index: int, value: Tensor, mask: Tensor) -> Tensor:
        past = first_history(value, self.num_frames, self.dim, self.padding)
        history = self._histories[index]
        stack, kept = push_frame(past, value, self.dim)
        history.write(None, where_masked(mask, kept, history.values))
        return stack

    def _reset_on_native_autoreset(
        self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase
    ) -> TensorDictBase:
        # The env has reset itself, and the new first frame was pushed onto the old episode's stack.
        mask, data = self._mask(tensordict, "_reset"), {}
        for index, key in enumerate(self.out_keys):
            stacks = self._latest[key]
            first = stacks.chunk(self.num_frames, self.dim)[-1]
            ended = torch.ones(len(stacks), dtype=torch.bool) if mask is None else mask
            data[key] = where_masked(ended, self._restart_agents(index, first, ended), stacks)
        return self._write_rows(data, tensordict_reset)

    def _map(self, index: int, value: Tensor) -> Tensor:
        raise self._error(
            'outside an env it needs a TensorDict with a batch dim named "time". Sample with '
            'SliceSampler(output_layout="batch_time"), or call refine_names(..., "time").'
        )

    def forward(self, data: TensorDictBase | Tensor) -> TensorDictBase | Tensor:
        if isinstance(data, Tensor) or "time" not in data.names:
            return super().forward(data)
        self._check_use(data)
        results = {}
        time = data.names.index("time")
        for index, frames, key in self._present(data):
            if key in results:
                continue
            self._check_dim(index, frames.shape[data.ndim :], self.dim)
            after = data.get(in_next(self.in_keys[index]), None)
            first = episode_starts(data, self.in_keys[index], time).to(frames.device)
            if data.ndim == 1 and after is not None and not torch.compiler.is_compiling():
                first = self._with_breaks(first, frames, after)
            results[key] = stacks = stack_over_time(
                frames, first, time, self.num_frames, self.dim, self.padding
            )
            if after is not None:
                size = after.shape[self.dim]
                past = stacks.narrow(self.dim, size, stacks.shape[self.dim] - size)
                results[in_next(key)], _ = push_frame(past, after, self.dim)
        return data.update(results)

    def _with_breaks(self, first: Tensor, frames: Tensor, after: Tensor) -> Tensor:
        """Also flag where one slice is joined to another. Shuffling keeps a lone dim's name."""
        breaks = (frames != after.roll(1, 0)).reshape(*first.shape, -1).any(-1) & ~first
        if 2 * breaks[1:].sum() > (~first[1:]).sum():
            raise self._error('the steps along "time" do not follow each other, as if shuffled.')
        return first | breaks

    def _map_spec(self, index: int, spec: TensorSpec, batch_dims: int) -> TensorSpec:
        self._check_dim(index, spec.shape[batch_dims:], self.dim)
        shape = list(spec.shape)
        shape[self.dim] *= self.num_frames
        return spec_like(spec, shape=shape)

    def layout_after(self, layout: Layout) -> Layout:
        stacked = layout.with_stack(self.num_frames, self.dim)
        return Layout(layout.channels_first or self.dim == -3, stacked.frames, self.dim)

"""A stock TorchRL env of any batch shape, whose data depends only on env, episode and step."""

import torch
from tensordict import TensorDict
from torchrl.data import Bounded, Categorical, Composite, Unbounded
from torchrl.envs import EnvBase

AGENTS = 3  # As many as some batches have envs, so that a wrong broadcast would not fail.
SHAPES = {"pixels": (9, 8, 3), "frames": (3, 5, 6), "observation": (4,), "reward": (1,)}
LAYOUTS = {
    "flat": [()],
    "nested": [("robot", "sensors")],
    "agents": [("agents",)],
    "several": [(), ("agents",)],
}


class Ticking(EnvBase):
    """Env ``i`` has episodes of ``2 + i % 4`` steps. Each group has all of ``SHAPES``."""

    def __init__(self, batch_size=(), layout="flat", first=0):
        super().__init__(batch_size=batch_size)
        self.groups = LAYOUTS[layout]
        self.index = torch.arange(self.batch_size.numel()).view(batch_size) + first
        self.episode, self.time = torch.full(batch_size, -1), torch.full(batch_size, 0)
        self.observation_spec = self.specs_of("pixels", "frames", "observation")
        self.reward_spec = self.specs_of("reward")
        self.action_spec = Categorical(2, batch_size)

    def lead(self, group):
        return (*self.batch_size, AGENTS) if group == ("agents",) else self.batch_size

    def specs_of(self, *names):
        specs = Composite(shape=self.batch_size)
        for group in self.groups:
            if group == ("agents",):
                specs[group] = Composite(shape=self.lead(group))
            for name in names:
                shape = (*self.lead(group), *SHAPES[name])
                image = len(SHAPES[name]) == 3
                spec = Bounded(0, 255, shape, dtype=torch.uint8) if image else Unbounded(shape)
                specs[(*group, name)] = spec
        return specs

    def draw(self, specs):
        data = specs.zero()
        phase = 1.7 * self.index + 0.9 * self.episode + 2.3 * self.time
        for value in data.values(True, True):
            offsets = torch.arange(value.numel() // phase.numel())
            wave = (phase.unsqueeze(-1) + 0.7 * offsets).double().sin().view(value.shape)
            value.copy_(127 + 120 * wave if value.dtype == torch.uint8 else 1 + 3 * wave)
        return data

    def _reset(self, tensordict=None):
        mask = (TensorDict() if tensordict is None else tensordict).get("_reset", None)
        mask = torch.tensor(True) if mask is None else mask.view(self.batch_size).cpu()
        self.episode, self.time = self.episode + mask, self.time * ~mask
        return self.draw(self.observation_spec)

    def _step(self, tensordict):
        self.time = self.time + 1
        outcome = self.draw(self.observation_spec).update(self.draw(self.full_reward_spec))
        return outcome.set("done", (self.time == 2 + self.index % 4).unsqueeze(-1).to(self.device))

    def _set_seed(self, seed):
        pass

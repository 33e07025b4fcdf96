"""The work that every side does, and the result that it reports."""

from dataclasses import dataclass, replace
from typing import NamedTuple


@dataclass(frozen=True)
class Workload:
    env_id: str
    batches: int
    num_envs: int = 8
    rollout_length: int = 128
    epochs: int = 4
    minibatch_size: int = 256
    lr: float = 2.5e-4
    normalize: bool = False
    algorithm: str = "ppo"
    width: int = 64  # Of the two hidden layers, for vector observations.

    @property
    def atari(self) -> bool:
        return self.env_id.startswith("ALE/")

    @property
    def batch_size(self) -> int:
        return self.num_envs * self.rollout_length

    @property
    def total_steps(self) -> int:
        return self.batches * self.batch_size


class Result(NamedTuple):
    value: float
    warm_up_seconds: float | None = None


def from_laps(laps: list[float], batch_size: int) -> Result:
    """Return steady steps a second and the first batch's time, from when each batch began."""
    return Result((len(laps) - 2) * batch_size / (laps[-1] - laps[1]), laps[1] - laps[0])


CARTPOLE = Workload("CartPole-v1", batches=60)
PONG = Workload("ALE/Pong-v5", batches=4)
HALF_CHEETAH = Workload(
    "HalfCheetah-v5", 10, rollout_length=256, epochs=10, minibatch_size=64, lr=3e-4, normalize=True
)
KUNG_FU = Workload("ALE/KungFuMaster-v5", 100, 16, rollout_length=5, lr=7e-4, algorithm="a2c")
TAG = Workload("vmas/simple_tag", 40, 64, rollout_length=10, epochs=10, lr=1e-3, algorithm="dqn")
UNEVEN = Workload("uneven", 16, num_envs=12, rollout_length=32)
# Random play loses Breakout in about 180 steps, so its batches hold episode ends.
BREAKOUT = Workload("ALE/Breakout-v5", batches=2)

# Work that nothing was tuned to.
_CONTROL = replace(HALF_CHEETAH, batches=4)
WIDE = {
    "breakout": replace(PONG, env_id="ALE/Breakout-v5", batches=3),
    "ms-pacman": replace(PONG, env_id="ALE/MsPacman-v5", batches=3),
    "pendulum": replace(_CONTROL, env_id="Pendulum-v1"),
    "mountain-car": replace(_CONTROL, env_id="MountainCarContinuous-v0"),
    "ant": replace(_CONTROL, env_id="Ant-v5", batches=3),
    "humanoid": replace(_CONTROL, env_id="Humanoid-v5", batches=3),
    "1-env": replace(_CONTROL, num_envs=1, rollout_length=2048, batches=3),
    "1024-envs": replace(
        CARTPOLE, num_envs=1024, rollout_length=32, minibatch_size=4096, batches=4
    ),
    "512-units": replace(_CONTROL, width=512, minibatch_size=256, batches=6),
    **{
        name.replace("_", "-"): replace(TAG, env_id=f"vmas/{name}", batches=15)
        for name in ("simple_adversary", "navigation", "balance")
    },
}

"""Stock TorchRL pipelines, with and without one of our parts in them."""

from collections.abc import Callable, Iterator

import torch
from torchrl import envs
from torchrl.collectors import Collector

from benchmarks import stock
from benchmarks.contests import Contest
from benchmarks.workloads import CARTPOLE, PONG
from rlkit_plugins import transforms
from rlkit_plugins.collectors import RolloutCollector
from rlkit_plugins.envs import make_env

_STEPS = 256


def _collecting(
    env: envs.EnvBase, policy: object = None, kind: type = Collector
) -> Callable[[], object]:
    return iter(kind(env, policy, frames_per_batch=_STEPS, total_frames=-1)).__next__


def swaps(device: str) -> Iterator[Contest]:
    """Collect from 8 envs on the host. TorchRL's ``Resize`` needs torchvision."""
    torch.distributions.Distribution.set_default_validate_args(False)
    actor = stock.networks(CARTPOLE, stock.vector_env(CARTPOLE), "cpu")[0]

    def contest(part: str, ours: Callable, name: str, theirs: Callable) -> Contest:
        return Contest(f"{part} in a stock pipeline, a step", {"ours": ours, name: theirs}, _STEPS)

    def cartpole(*chain: envs.Transform, kind: type = Collector) -> Callable[[], object]:
        env = stock.vector_env(CARTPOLE)
        env = envs.TransformedEnv(env, envs.Compose(*chain)) if chain else env
        return _collecting(env, actor, kind)

    def pong(*chain: envs.Transform) -> Callable[[], object]:
        named = envs.RenameTransform(["observation"], ["pixels"])
        return _collecting(envs.TransformedEnv(stock.vector_env(PONG), envs.Compose(named, *chain)))

    yield contest("RolloutCollector", cartpole(kind=RolloutCollector), "Collector", cartpole())
    ours = _collecting(make_env(CARTPOLE.env_id, CARTPOLE.num_envs), actor)
    yield contest("GymVectorEnv", ours, "GymWrapper", cartpole())
    ours = _collecting(make_env(PONG.env_id, PONG.num_envs))
    yield contest("AtariEnv", ours, "GymWrapper", _collecting(stock.vector_env(PONG)))
    ours = cartpole(transforms.NormalizeObservation(), transforms.NormalizeReward(0.99))
    theirs = cartpole(envs.VecNormV2(["observation", "reward"], reduce_batch_dims=True))
    yield contest("Both normalisers", ours, "VecNormV2", theirs)
    ours = pong(transforms.CropResize(84, grayscale=True), transforms.FrameStack(4))
    theirs = pong(
        envs.ToTensorImage(), envs.GrayScale(), envs.Resize(84, 84), envs.CatFrames(4, dim=-3)
    )
    yield contest("CropResize and FrameStack", ours, "stock chain", theirs)

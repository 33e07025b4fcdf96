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


def _contest(part: str, ours: Callable, name: str, theirs: Callable) -> Contest:
    return Contest(f"{part}, a step", {"ours": ours, name: theirs}, _STEPS)


def swaps(device: str) -> Iterator[Contest]:
    """Collect from 8 envs on one thread. Nothing here would use a GPU."""
    if device != "cpu":
        return
    torch.distributions.Distribution.set_default_validate_args(False)
    actor = stock.networks(CARTPOLE, stock.vector_env(CARTPOLE), device)[0]

    def cartpole(*chain: envs.Transform, kind: type = Collector) -> Callable[[], object]:
        env = stock.vector_env(CARTPOLE)
        env = envs.TransformedEnv(env, envs.Compose(*chain)) if chain else env
        return _collecting(env, actor, kind)

    yield _contest("RolloutCollector", cartpole(kind=RolloutCollector), "Collector", cartpole())
    ours = _collecting(make_env(CARTPOLE.env_id, CARTPOLE.num_envs), actor)
    yield _contest("GymVectorEnv", ours, "GymWrapper", cartpole())
    ours = _collecting(make_env(PONG.env_id, PONG.num_envs, num_threads=1))
    yield _contest("AtariEnv", ours, "GymWrapper", _collecting(stock.vector_env(PONG)))
    ours = cartpole(transforms.NormalizeObservation(), transforms.NormalizeReward(0.99))
    theirs = cartpole(envs.VecNormV2(["observation", "reward"], reduce_batch_dims=True))
    yield _contest("Both normalisers", ours, "VecNormV2", theirs)


def pixel_swap(device: str) -> Iterator[Contest]:
    """The same for Pong's frames. TorchRL's ``Resize`` needs torchvision."""

    def pong(*chain: envs.Transform) -> Callable[[], object]:
        named = envs.RenameTransform(["observation"], ["pixels"])
        return _collecting(envs.TransformedEnv(stock.vector_env(PONG), envs.Compose(named, *chain)))

    if device == "cpu":
        ours = pong(transforms.CropResize(84, grayscale=True), transforms.FrameStack(4))
        theirs = pong(
            envs.ToTensorImage(), envs.GrayScale(), envs.Resize(84, 84), envs.CatFrames(4, dim=-3)
        )
        yield _contest("CropResize and FrameStack in uint8", ours, "stock chain in float32", theirs)

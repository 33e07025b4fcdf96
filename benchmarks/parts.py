"""Single parts beside their nearest stock equivalents."""

from collections.abc import Callable, Iterator

import cv2
import torch
from tensordict.nn import TensorDictModule
from torchrl import envs
from torchrl.data import Bounded, Composite, Unbounded
from torchrl.objectives import A2CLoss, ClipPPOLoss

from benchmarks.contests import Contest
from rlkit_plugins import transforms
from rlkit_plugins.collectors import RolloutCollector
from rlkit_plugins.envs import make_env
from rlkit_plugins.modules import MLP, ActorCritic
from rlkit_plugins.objectives import GAE, FusedA2CLoss, FusedPPOLoss
from rlkit_plugins.torchrl_private import step_transform

SIZES = (1, 8, 256)


class _Noise(envs.EnvBase):
    """Gives the transforms a parent with the right specs."""

    def __init__(self, count: int, shape: tuple[int, ...], device: str) -> None:
        super().__init__(batch_size=(count,), device=device)
        if len(shape) == 1:
            specs = {"observation": Unbounded((count, *shape))}
        else:
            specs = {"pixels": Bounded(0, 255, (count, *shape), dtype=torch.uint8)}
        self.observation_spec = Composite(specs, shape=(count,))
        self.reward_spec = Unbounded((count, 1))

    def _reset(self, tensordict: object) -> object:
        return self.observation_spec.rand()

    def _step(self, tensordict: object) -> object:
        outcome = self.observation_spec.rand().update(self.full_reward_spec.rand())
        return outcome.update(self.full_done_spec.zero())

    def _set_seed(self, seed: int | None) -> None:
        torch.manual_seed(seed or 0)


def _stepping(base: _Noise, *chain: envs.Transform) -> Callable[[], object]:
    """Return the call that a ``TransformedEnv`` makes at each step."""
    env = envs.TransformedEnv(base, envs.Compose(*chain))
    current, outcome = env.reset(), base.rand_step()["next"]
    return lambda: step_transform(env.transform, current, outcome.copy())


def _stock_differences() -> envs.Transform:
    def differences(stack: torch.Tensor) -> torch.Tensor:
        frames = stack.float()
        return torch.cat([frames.diff(order, -3)[..., -1:, :, :] for order in (2, 1, 0)], -3)

    return envs.transforms.ModuleTransform(
        module=TensorDictModule(differences, ["pixels"], ["pixels"])
    )


def crop_resize(device: str) -> Iterator[Contest]:
    """TorchRL's ``Resize`` needs torchvision."""
    cv2.setNumThreads(1)
    for count in SIZES:
        base = _Noise(count, (210, 160, 3), device)
        frames = base.reset()["pixels"].numpy(force=True)
        stock = (envs.ToTensorImage(), envs.GrayScale(), envs.Resize(84, 84))

        def opencv(frames: object = frames) -> object:
            greys = (cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames)
            return [cv2.resize(grey, (84, 84), interpolation=cv2.INTER_AREA) for grey in greys]

        calls = {
            "ours": _stepping(base, transforms.CropResize(84, grayscale=True)),
            "stock chain": _stepping(base, *stock),
            "OpenCV": opencv,
        }
        yield Contest(f"CropResize, one frame of {count}", calls, count)


def other_transforms(device: str) -> Iterator[Contest]:
    def running(key: str) -> envs.Transform:
        return envs.VecNormV2([key], reduce_batch_dims=True)

    for count in SIZES:
        for shape, ours, stock in [
            ((1, 84, 84), transforms.FrameStack(4), [envs.CatFrames(4, -3, ["pixels"])]),
            ((3, 84, 84), transforms.FrameDiff(3), [_stock_differences()]),
            (
                (17,),
                transforms.ScaleReward(2, 1),
                [envs.RewardScaling(0, 2), envs.RewardClipping(-1, 1)],
            ),
            ((17,), transforms.NormalizeObservation(), [running("observation")]),
            ((17,), transforms.NormalizeReward(0.99), [running("reward")]),
        ]:
            base = _Noise(count, shape, device)
            name = " + ".join(type(part).__name__ for part in stock)
            calls = {"ours": _stepping(base, ours), name: _stepping(base, *stock)}
            yield Contest(f"{type(ours).__name__}, a step of {count}", calls)


def losses(device: str) -> Iterator[Contest]:
    """Forward and backward on 256 steps, with two 2×64 networks."""
    torch.distributions.Distribution.set_default_validate_args(False)
    for id in ("CartPole-v1", "Pendulum-v1"):
        env = make_env(id, 8)
        sizes = [env.observation_spec["observation"].shape[-1], 64, 64]
        model = ActorCritic(MLP(sizes), 64, env.action_spec_unbatched, critic_trunk=MLP(sizes))
        batch = RolloutCollector(env, model.to(device).policy, frames_per_batch=256).rollout()
        steps = GAE(gamma=0.99, lmbda=0.95, value_network=model.critic)(batch).reshape(-1)

        def call(loss: torch.nn.Module, steps: object = steps) -> Callable[[], object]:
            def run() -> None:
                terms = loss(steps)
                (terms["loss_objective"] + terms["loss_critic"] + terms["loss_entropy"]).backward()

            return run

        for ours, stock in [(FusedPPOLoss, ClipPPOLoss), (FusedA2CLoss, A2CLoss)]:
            calls = {"ours": call(ours(model.actor, model.critic))}
            for functional in (True, False):
                loss = stock(model.actor, model.critic, functional=functional)
                calls[f"{stock.__name__}(functional={functional})"] = call(loss)
            yield Contest(f"{ours.__name__}, {id}", calls)

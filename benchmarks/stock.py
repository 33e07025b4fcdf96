"""Stock TorchRL on the same work."""

import time

import ale_py  # noqa: F401  Registers the Atari ids.
import gymnasium as gym
import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModule
from torch import nn
from torchrl import envs
from torchrl.collectors import Collector
from torchrl.modules import MLP, ActorValueOperator, ConvNet, ProbabilisticActor, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

from benchmarks.ours import bytes_a_step
from benchmarks.workloads import Result, Workload, from_laps


def vector_env(work: Workload, **options: object) -> envs.EnvBase:
    # One GymWrapper over a vector env is much faster than a SerialEnv of GymEnvs.
    same_step = {"autoreset_mode": "SameStep"}
    env = gym.make_vec(work.env_id, work.num_envs, "sync", same_step, **options)
    return envs.GymWrapper(env, categorical_action_encoding=True)


def _env(work: Workload) -> envs.EnvBase:
    if not work.atari:
        return vector_env(work)
    wrappers = [gym.wrappers.AtariPreprocessing, lambda e: gym.wrappers.FrameStackObservation(e, 4)]
    env = vector_env(work, wrappers=wrappers, frameskip=1, repeat_action_probability=0.0)
    return env.append_transform(envs.SignTransform())


class _ToFloat(nn.Module):
    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return pixels / 255


def networks(work: Workload, env: envs.EnvBase, device: str) -> tuple[nn.Module, nn.Module]:
    key, actions = "observation", env.action_spec.n
    if work.atari:
        convolutions = ConvNet(
            4, None, [32, 64, 64], [8, 4, 3], [4, 2, 1], activation_class=nn.ReLU
        )
        trunk = nn.Sequential(_ToFloat(), convolutions, nn.Linear(3136, 512), nn.ReLU())
        shared, key = TensorDictModule(trunk, [key], ["hidden"]), "hidden"
        heads = nn.Linear(512, actions), nn.Linear(512, 1)
    else:
        inputs = env.observation_spec[key].shape[-1]
        heads = (MLP(inputs, outputs, num_cells=[64, 64]) for outputs in (actions, 1))
    actor_head, critic_head = heads
    actor = ProbabilisticActor(
        TensorDictModule(actor_head, [key], ["logits"]),
        in_keys=["logits"],
        distribution_class=torch.distributions.Categorical,
        return_log_prob=True,
    )
    critic = ValueOperator(critic_head, [key])
    if work.atari:
        both = ActorValueOperator(shared, actor, critic)
        actor, critic = both.get_policy_operator(), both.get_value_operator()
    return actor.to(device), critic.to(device)


def _collector(
    work: Workload, env: envs.EnvBase, actor: nn.Module, device: str, compile: bool
) -> Collector:
    torch.distributions.Distribution.set_default_validate_args(False)
    return Collector(
        env,
        actor,
        frames_per_batch=work.batch_size,
        total_frames=work.total_steps,
        policy_device=device,
        storing_device=device,
        compile_policy=compile,
    )


def collect(work: Workload, device: str, compile: bool) -> Result:
    torch.set_num_threads(1)
    env = _env(work)
    collector = _collector(work, env, networks(work, env, device)[0], device, compile)
    return from_laps(
        [time.perf_counter(), *(time.perf_counter() for _ in collector)], work.batch_size
    )


def ppo(work: Workload, device: str, threads: int, compile: bool) -> Result:
    torch.set_num_threads(threads)
    env = _env(work)
    actor, critic = networks(work, env, device)
    advantage = GAE(gamma=0.99, lmbda=0.95, value_network=critic, shifted=True, device=device)
    loss = ClipPPOLoss(
        actor, critic, critic_coeff=0.5, loss_critic_type="l2", normalize_advantage=True
    )
    optimizer = torch.optim.Adam(loss.parameters(), work.lr, eps=1e-5, fused=True)

    def update(minibatch: TensorDictBase) -> None:
        terms = loss(minibatch)
        optimizer.zero_grad()
        (terms["loss_objective"] + terms["loss_critic"] + terms["loss_entropy"]).backward()
        nn.utils.clip_grad_norm_(loss.parameters(), 0.5)
        optimizer.step()

    step = torch.compile(update) if compile else update
    collector = _collector(work, env, actor, device, compile)
    laps = [time.perf_counter()]
    for batch in collector:
        with torch.no_grad():
            steps = advantage(batch).exclude("next").reshape(-1)
        for _ in range(work.epochs):
            for index in torch.randperm(len(steps)).split(work.minibatch_size):
                step(steps[index])
        if device != "cpu":
            torch.cuda.synchronize()
        laps.append(time.perf_counter())
    return from_laps(laps, work.batch_size)


def memory(work: Workload, device: str) -> Result:
    """Measure the chain of TorchRL's own Atari recipes."""
    # TorchRL's Resize needs torchvision, and the batch is the same whoever resizes.
    small = gym.wrappers.ResizeObservation(gym.make(work.env_id), (84, 84))
    chain = envs.Compose(envs.ToTensorImage(), envs.GrayScale(), envs.CatFrames(4, dim=-3))
    env = envs.TransformedEnv(envs.GymWrapper(small), chain)
    *_, batch = Collector(env, frames_per_batch=512, total_frames=512)
    return Result(bytes_a_step(batch))

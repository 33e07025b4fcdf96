"""VMAS stepping and multi-agent DQN, ours and stock."""

import itertools
import tempfile
import time
from collections.abc import Callable, Iterator

import torch
import vmas
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModule, TensorDictSequential
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer
from torchrl.envs import VmasEnv
from torchrl.modules import MLP, EGreedyModule, QValueModule
from torchrl.objectives import DQNLoss, HardUpdate

from benchmarks.contests import Contest
from benchmarks.workloads import Result, Workload, from_laps
from rlkit_plugins.envs import FastVmasEnv
from rlkit_plugins.recipes.multi_agent_dqn import train
from rlkit_plugins.training import DQNConfig

_REPLAY_SIZE = 100_000
_TEN_TIMES = {
    "simple_tag": {"num_adversaries": 30, "num_good_agents": 10},
    "simple_spread": {"n_agents": 30},
}


def ours(work: Workload, device: str, **options: bool) -> Result:
    """Make the updates of ``stock``: plain DQN, on transitions that hold a whole group."""
    with tempfile.TemporaryDirectory() as folder:
        config = DQNConfig(
            total_steps=work.total_steps,
            rollout_length=work.rollout_length,
            updates=work.epochs,
            minibatch_size=work.minibatch_size,
            random_steps=0,
            replay_size=_REPLAY_SIZE,
            replay_unit="group",
            double_dqn=False,
            n_steps=1,
            loss="l2",
            max_grad_norm=None,
            device=device,
            run_dir=folder,
            **options,
        )
        config.env.id, config.env.num_envs = work.env_id, work.num_envs
        config.eval.every, config.eval.gif_steps, config.eval.final_episodes = 0, 0, 20
        summary = train(config)
    return Result(summary["steps_per_second"], summary["warm_up_seconds"])


class _StockTeam:
    def __init__(self, env: VmasEnv, group: str, work: Workload, compile: bool) -> None:
        self._group, self._work = group, work
        action, values, chosen = (
            (group, x) for x in ("action", "action_value", "chosen_action_value")
        )
        spec = env.full_action_spec_unbatched[action]
        # With shared parameters a plain MLP is the same function as MultiAgentMLP, and quicker.
        inputs = env.observation_spec[group, "observation"].shape[-1]
        mlp = MLP(
            inputs, spec.n, num_cells=[64, 64], activation_class=torch.nn.ReLU, device=env.device
        )
        network = TensorDictSequential(
            TensorDictModule(mlp, [(group, "observation")], [values]),
            QValueModule("categorical", values, out_keys=[action, values, chosen]),
        )
        self.policy = TensorDictSequential(
            network, EGreedyModule(spec, action_key=action, device=env.device)
        )
        self._loss = DQNLoss(network, action_space="categorical")
        own = {name: (group, name) for name in ("reward", "done", "terminated")}
        self._loss.set_keys(action=action, action_value=values, value=chosen, **own)
        self._loss.make_value_estimator(gamma=0.95, device=env.device)
        self._targets = HardUpdate(self._loss, value_network_update_interval=8)
        self._optimizer = torch.optim.Adam(self._loss.parameters(), work.lr, fused=True)
        self._buffer = TensorDictReplayBuffer(
            storage=LazyTensorStorage(_REPLAY_SIZE, device=env.device)
        )
        self._step = torch.compile(self._update) if compile else self._update

    def _update(self, minibatch: TensorDictBase) -> None:
        self._optimizer.zero_grad()
        self._loss(minibatch)["loss"].backward()
        self._optimizer.step()

    def learn(self, batch: TensorDictBase) -> None:
        group, work = self._group, self._work
        steps = batch.select((group, "observation"), (group, "action"), ("next", group)).reshape(-1)
        # VmasEnv reports a time limit as a termination; tag has no other end.
        no = torch.zeros_like(steps["next", group, "reward"], dtype=torch.bool)
        self._buffer.extend(steps.update({"next": {group: {"done": no, "terminated": no}}}))
        for minibatch in self._buffer.sample(work.epochs * work.minibatch_size).split(
            work.minibatch_size
        ):
            self._step(minibatch)
        self._targets.step()


def stock(work: Workload, device: str, compile: bool, threads: int = 1) -> Result:
    torch.set_num_threads(threads)
    scenario = work.env_id.removeprefix("vmas/")
    env = VmasEnv(
        scenario, num_envs=work.num_envs, continuous_actions=False, max_steps=100, device=device
    )
    teams = [_StockTeam(env, group, work, compile) for group in env.group_map]
    policy = TensorDictSequential(*(team.policy for team in teams))
    collector = Collector(
        env, policy, frames_per_batch=work.batch_size, total_frames=work.total_steps
    )
    laps = [time.perf_counter()]
    for batch in collector:
        for team in teams:
            team.learn(batch)
        if device != "cpu":
            torch.cuda.synchronize()
        laps.append(time.perf_counter())
    return from_laps(laps, work.batch_size)


def _stepping(
    scenario: str, count: int, device: str, compile: bool = False, **options: int
) -> Contest:
    """Step with actions drawn beforehand: ours through TorchRL's interface, VMAS directly."""
    fast = FastVmasEnv(scenario, count, device=device, compile_physics=compile, **options)
    native = vmas.make_env(scenario, count, device, continuous_actions=False, **options)
    fast.reset()
    drawn = [(fast.full_action_spec.rand(), native.get_random_actions()) for _ in range(16)]
    turns = [itertools.cycle(side) for side in zip(*drawn, strict=True)]
    calls: dict[str, Callable[[], object]] = {
        "ours": lambda: fast.step(next(turns[0]).copy()),
        "VMAS": lambda: native.step(list(next(turns[1]))),
    }
    how = "compiled" if compile else f"{fast.physics} physics"
    return Contest(f"{scenario}, {count} envs, {len(native.agents)} agents, {how}", calls)


def step_tag(device: str) -> Iterator[Contest]:
    for count in (64,) if device == "cpu" else (64, 32_768):
        for compile in (False, True):
            yield _stepping("simple_tag", count, device, compile)


def step_others(device: str) -> Iterator[Contest]:
    scenarios = (
        "simple_tag",
        "simple_spread",
        "simple_adversary",
        "simple_reference",
        "navigation",
        "discovery",
        "balance",
    )
    for count in (32, 4096):
        for scenario in scenarios:
            yield _stepping(scenario, count, device)
        for scenario, options in _TEN_TIMES.items():
            yield _stepping(scenario, count, device, **options)

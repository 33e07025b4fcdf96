"""Builds the env and the networks that a multi-agent config describes."""

import math
from typing import Any

from torchrl.envs import Compose, EnvBase, Transform, TransformedEnv

from rlkit_plugins.envs import make_env
from rlkit_plugins.envs.factory import VMAS_PREFIX
from rlkit_plugins.errors import UsageError
from rlkit_plugins.keys import as_path
from rlkit_plugins.modules import GroupQ, MultiAgentQ
from rlkit_plugins.seeding import derive_seeds
from rlkit_plugins.training.machine import choose_compile, threads_for
from rlkit_plugins.training.memory import bytes_of, check_fits
from rlkit_plugins.training.multi_agent.config import DQNConfig
from rlkit_plugins.training.process import threads_on_offer
from rlkit_plugins.training.turns import taking_turns
from rlkit_plugins.transforms import FrameStack, ScaleReward

_EPISODE_STEPS = 100  # Scenarios have no time limit of their own.
_SHARE_OF_RUN_EXPLORING = 0.3


def fill_multi_agent(config: DQNConfig, training: bool) -> None:
    """Fill in the open options, the grouping and the physics."""
    env = config.env
    if not env.id.startswith(VMAS_PREFIX):
        raise UsageError(f"env.id={env.id} must be a VMAS scenario, such as vmas/simple_tag.")
    if config.random_steps > (steps := config.batches * config.batch_size):
        raise UsageError(
            f"random_steps={config.random_steps} is more than the run's {steps} steps, so nothing "
            "would be learned."
        )
    if misplaced := {"num_envs", "device", "seed"} & set(env.options):
        raise UsageError(
            f"env.options cannot set {misplaced.pop()}. Use env.num_envs, device or seed."
        )
    env.options = {"max_steps": _EPISODE_STEPS, **env.options}
    probe = make_env(env.id, 4, **{**env.options, "seed": 0})
    env.options["groups"] = probe.group_map
    # The probe has said why, so no later env needs to.
    env.options["physics"] = "auto" if probe.physics == "fast" else "vmas"
    if unknown := set(config.per_group) - set(probe.group_map):
        raise UsageError(f"per_group: {unknown.pop()!r} is not among {list(probe.group_map)}.")
    if config.epsilon_steps is None:
        config.epsilon_steps = math.ceil(_SHARE_OF_RUN_EXPLORING * config.total_steps)
    groups = [config.for_group(group) for group in probe.group_map]
    if sum(own.random_share for own in groups) > 1:
        raise UsageError("The groups' random_share must add up to at most 1.")
    if config.eval.actions == "auto":
        config.eval.actions = "greedy"
    on_cpu = config.device == "cpu"
    config.overlap = config.overlap and on_cpu
    if config.threads is None:
        most = threads_on_offer() if on_cpu and not config.overlap else 1
        config.threads = max(
            threads_for(_update_rows(own, len(names)), max(own.hidden, default=0), most)
            for own, names in zip(groups, probe.group_map.values(), strict=True)
        )
    # On a CPU the updates are traced anyway. A step of physics gains as much as an eager update.
    calls = config.rollout_length if on_cpu else min(own.updates for own in groups)
    choose_compile(config, config.batches * calls)
    if training:
        _check_memory(config, probe)
        for group, names in probe.group_map.items():
            print(f"Group {group}: {', '.join(names)}")


def _update_rows(config: DQNConfig, agents: int) -> int:
    return config.minibatch_size * (1 if config.replay_unit == "agent" else agents)


def _check_memory(config: DQNConfig, env: EnvBase) -> None:
    batch = replay = 0
    for group, names in env.group_map.items():
        own, specs = config.for_group(group), env.observation_spec_unbatched[group]
        seen = [x for key, x in specs.items(True, True) if as_path(key)[0] == "observation"]
        # An observation is stored as the present one, and as the next.
        step = 2 * config.env.frames * bytes_of(seen)
        batch += step * config.batch_size
        replay += step * own.replay_size // (len(names) if own.replay_unit == "agent" else 1)
        draw = step * own.updates * _update_rows(own, len(names)) // len(names)
        check_fits(draw, config.device, "A round of updates", "updates or minibatch_size")
    what = f"A batch of {config.batch_size:,} steps"
    check_fits(batch, config.device, what, "env.num_envs or rollout_length")
    check_fits(batch + replay, config.device, "The replay", "replay_size")


@taking_turns()
def build_multi_agent_env(
    config: DQNConfig, num_envs: int | None = None, **options: Any
) -> TransformedEnv:
    """Return the seeded env with its transforms. ``options`` override ``config.env.options``.

    Only the training env, the one built without ``num_envs``, is compiled, or shown by ``watch``.
    """
    settings, training = config.env, num_envs is None
    chosen = {
        "device": config.device,
        "compile_physics": training and config.compile,
        "seed": derive_seeds(1, config.seed)[0],
    }
    base = make_env(
        settings.id, num_envs or settings.num_envs, **{**chosen, **settings.options, **options}
    )
    if training and settings.watch:
        base.watch(settings.id)
    transforms: list[Transform] = []
    if settings.frames > 1:
        seen = [key for key in base.observation_keys if as_path(key)[1] == "observation"]
        transforms.append(FrameStack(settings.frames, dim=-1, in_keys=seen))
    if settings.reward_scale != 1:
        transforms.append(ScaleReward(settings.reward_scale, in_keys=base.reward_keys))
    return TransformedEnv(base, Compose(*transforms))


@taking_turns()
def build_q_model(config: DQNConfig, env: TransformedEnv) -> MultiAgentQ:
    """Return a network, and any mixer, for each of the env's groups, on ``config.device``."""
    groups = {group: config.for_group(group) for group in env.group_map}
    members = [
        GroupQ(env, g, own.hidden, shared=own.shared, mixer=own.mixer) for g, own in groups.items()
    ]
    return MultiAgentQ(members).to(config.device)

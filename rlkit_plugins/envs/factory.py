"""Builds the right adapter for an env id."""

import dataclasses
import difflib
import importlib.util
import inspect
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import torch
from gymnasium.envs.registration import EnvSpec

from rlkit_plugins.cores import usable_cores
from rlkit_plugins.envs.action_repeat import ActionRepeat
from rlkit_plugins.envs.atari import AtariEnv, import_ale
from rlkit_plugins.envs.atari_game import PREPROCESSING, LifeLoss, make_game
from rlkit_plugins.envs.gym_vector import GymVectorEnv
from rlkit_plugins.envs.stock_notices import without_notices
from rlkit_plugins.envs.tensor_env import TensorLevelEnv
from rlkit_plugins.envs.users_module import import_users_module
from rlkit_plugins.envs.vmas.env import FastVmasEnv
from rlkit_plugins.errors import UsageError
from rlkit_plugins.keys import END_OF_LIFE

VMAS_PREFIX = "vmas/"
_MOST_STEP_THREADS = 4  # A quarter or so of a MuJoCo step is Python, which runs one at a time.
_ATARI_OPTIONS = frozenset(inspect.signature(AtariEnv.__init__).parameters)


@torch.enable_grad()  # It also undoes an env's own call of torch.set_grad_enabled.
def make_env(
    id: str,
    num_envs: int = 1,
    *,
    wrappers: Sequence[Callable[[gym.Env], gym.Wrapper]] = (),
    action_repeat: int = 1,
    info_keys: Sequence[str] = (),
    step_threads: int | None = None,
    device: torch.device | str | None = None,
    **options: Any,
) -> TensorLevelEnv:
    """Return ``num_envs`` copies of the env that gymnasium knows as ``id``.

    ``module:Name-v0`` imports ``module`` first. An Atari id gives an ``AtariEnv``, with
    ``options`` on top of the id's own settings. With ``wrappers``, or settings that only the
    single-game emulator has, it gives a ``GymVectorEnv`` that takes the same options. So does any
    other id, whose ``options`` are the env's own arguments.
    ``vmas/simple_tag`` and ``vmas/module:Class`` give a
    ``FastVmasEnv``.

    Args:
        wrappers: applied to each env, first to last.
        action_repeat: simulator steps for each action, outside the wrappers. Their rewards are
            summed, and an episode's end cuts them short.
        info_keys: see ``GymVectorEnv``. An ``AtariEnv`` has no infos.
        step_threads: see ``GymVectorEnv``. By default only gymnasium's own MuJoCo envs get more
            than one, if they have no ``wrappers`` and do not render.
    """
    if num_envs < 1 or action_repeat < 1:
        raise UsageError(
            f"num_envs={num_envs} and action_repeat={action_repeat} must be at least 1."
        )
    if id.startswith(VMAS_PREFIX):
        if wrappers or action_repeat > 1:
            raise UsageError(
                f"{id} is not a gymnasium env, so it takes no wrappers or action_repeat."
            )
        return FastVmasEnv(id.removeprefix(VMAS_PREFIX), num_envs, device=device, **options)
    spec = find_spec(id)
    if runs_on_atari_env(spec, options) and not wrappers:
        settings = {**spec.kwargs, **options}
        settings["frameskip"] = settings.get("frameskip", 4) * action_repeat
        return AtariEnv(num_envs=num_envs, device=device, **settings)
    if step_threads is None:
        independent = str(spec.entry_point).startswith("gymnasium.envs.mujoco.") and not (
            wrappers or spec.additional_wrappers or {**spec.kwargs, **options}.get("render_mode")
        )
        step_threads = min(usable_cores(), _MOST_STEP_THREADS) if independent else 1
    if action_repeat > 1:
        wrappers = [*wrappers, partial(ActionRepeat, repeats=action_repeat)]
    if is_atari_game(spec):
        options.pop("num_threads", None)
        if options.pop("life_loss", False):
            wrappers, info_keys = [*wrappers, LifeLoss], [*info_keys, END_OF_LIFE]
        if options.keys() & PREPROCESSING:
            spec = dataclasses.replace(spec, entry_point=make_game)
    # Native vector envs cannot reset one env alone, so they cannot give exact transitions.
    options = {"vectorization_mode": "sync", **options}
    if str(spec.entry_point).startswith("gymnasium.envs."):
        # gymnasium's own envs pass these wrappers' checks, which are not free.
        spec = dataclasses.replace(spec, disable_env_checker=True, order_enforce=False)
    try:
        vector_env = gym.make_vec(
            without_notices(spec), num_envs, wrappers=list(wrappers), **options
        )
    except gym.error.DependencyNotInstalled as error:
        raise UsageError(f"{id} needs a package that is missing. {error}") from error
    except TypeError as error:
        unknown = re.search(r"unexpected keyword argument '(\w+)'", str(error))
        if unknown is None or unknown[1] not in options:
            raise
        raise UsageError(f"{id} has no option {unknown[1]!r}.") from error
    return GymVectorEnv(vector_env, info_keys=info_keys, step_threads=step_threads, device=device)


def is_atari_game(spec: EnvSpec) -> bool:
    return spec.entry_point == "ale_py.env:AtariEnv"


def runs_on_atari_env(spec: EnvSpec, options: dict[str, Any]) -> bool:
    """Whether ``spec`` is an Atari game with settings that the vector emulator supports."""
    if not is_atari_game(spec):
        return False
    settings = {**spec.kwargs, **options}
    single_game_options = inspect.signature(import_ale().env.AtariEnv.__init__).parameters
    for name in settings.keys() - _ATARI_OPTIONS - single_game_options.keys():
        if name not in ("max_episode_steps", "vectorization_mode", "vector_kwargs"):
            raise UsageError(f"{spec.id} has no option {name!r}.{_hint(name, _ATARI_OPTIONS)}")
    return settings.keys() <= _ATARI_OPTIONS and isinstance(settings.get("frameskip", 4), int)


def find_spec(id: str) -> EnvSpec:
    """Look ``id`` up in gymnasium's registry."""
    if id.startswith(VMAS_PREFIX):
        raise UsageError(f"{id} has several agents. Train it with rlkit multi-agent-dqn.")
    module, _, name = id.rpartition(":")
    if module:
        import_users_module(module, id)
    if name not in gym.registry and (
        name.startswith("ALE/") or "NoFrameskip" in name or importlib.util.find_spec("ale_py")
    ):
        import_ale()
    if name in gym.registry:
        return gym.registry[name]
    if dropped := re.fullmatch(r"(\w+)Deterministic-v([04])", name):
        sticky = " with repeat_action_probability=0" if dropped[2] == "4" else ""
        raise UsageError(f"ale-py has dropped {name}. Use ALE/{dropped[1]}-v5{sticky}.")
    way = "" if module else f" If a package or a file of yours registers it, write package:{name}."
    raise UsageError(f"There is no env {name!r}.{_hint(name, gym.registry)}{way}")


def _hint(name: str, known: Any) -> str:
    nearest = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""

"""Keeps from users the notices that libraries address to the authors of gymnasium's own envs."""

import dataclasses
import logging
import sys
import threading
import warnings
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

_ACROBOT = "gymnasium.envs.classic_control.acrobot"
_one_at_a_time = threading.RLock()  # MuJoCo has one handler for the whole process.
_logger = logging.getLogger("rlkit_plugins")


def _is_kind(spec: EnvSpec, module: str, name: str) -> bool:
    """Whether ``spec`` makes an env of that class, which is not imported for the purpose."""
    kind = _entry(spec)
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(kind, type) and issubclass(kind, getattr(loaded, name))


def _entry(spec: EnvSpec) -> Any:
    entry = spec.entry_point
    return load_env_creator(entry) if isinstance(entry, str) else entry


def is_mujoco(spec: EnvSpec) -> bool:
    return _is_kind(spec, "gymnasium.envs.mujoco.mujoco_env", "MujocoEnv")


def without_notices(spec: EnvSpec) -> EnvSpec:
    """Return a spec that makes the same env quietly, in whichever process it is used."""
    if is_mujoco(spec):
        return dataclasses.replace(spec, entry_point=_MujocoMaker(_entry(spec)))
    if _is_kind(spec, _ACROBOT, "AcrobotEnv"):
        return dataclasses.replace(spec, entry_point=_AcrobotMaker(_entry(spec)))
    return spec


class _Maker:
    def __init__(self, kind: Any) -> None:
        self._kind, self.metadata = kind, kind.metadata  # gymnasium reads the render modes here.


class _AcrobotMaker(_Maker):
    def __call__(self, **options: Any) -> gym.Env:
        # Its steps draw this, so the filter has to stay. It matches nobody else's code.
        warnings.filterwarnings("ignore", "np.append converted", FutureWarning, _ACROBOT)
        return self._kind(**options)


class _MujocoMaker(_Maker):
    """MuJoCo would print a model's warnings for each copy, and write them to ``MUJOCO_LOG.TXT``."""

    def __call__(self, **options: Any) -> gym.Env:
        import mujoco

        with _one_at_a_time:
            handler = mujoco.get_mju_user_warning()
            mujoco.set_mju_user_warning(handler or _log)
            try:
                return self._kind(**options)
            finally:
                mujoco.set_mju_user_warning(handler)


def _log(message: str) -> None:
    if "'settotalmass' is deprecated" not in message:  # HalfCheetah's model uses it.
        _logger.warning(f"MuJoCo: {message}")

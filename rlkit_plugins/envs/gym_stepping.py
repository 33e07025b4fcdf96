"""Steps a gymnasium vector env so that no row is reset, or stepped, unless we ask for it."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import iterate
from gymnasium.wrappers import vector as vector_wrappers

from rlkit_plugins.envs.threaded import ThreadedSteps
from rlkit_plugins.errors import UsageError
from rlkit_plugins.spaces import Arrays, ObservationCodec, reported


class DirectStepper:
    """Calls a ``SyncVectorEnv``'s own envs, which skips its autoreset and copies."""

    def __init__(self, vector_env: SyncVectorEnv, codec: ObservationCodec, threads: int) -> None:
        self.vector_env: VectorEnv = vector_env
        self._envs, self._codec = vector_env.envs, codec
        self._step_each = ThreadedSteps(self._envs, threads)

    def reset(self, rows: list[int], seeds: list[int | None]) -> Arrays:
        pairs = zip(rows, seeds, strict=True)
        first = [self._envs[row].reset(seed=seed)[0] for row, seed in pairs]
        return self._codec.convert(first, listed=True)

    def step(self, actions: np.ndarray) -> tuple[Arrays, Any, Any, Any]:
        results = self._step_each(actions)
        observations, reward, terminated, truncated, self._infos = zip(*results, strict=True)
        return self._codec.convert(observations, listed=True), reward, terminated, truncated

    def reported(self, key: str) -> Any:
        """Return each env's least number under ``key`` in its latest info, or NaN."""
        return [reported(info, key) for info in self._infos]

    def render(self) -> Any:
        return self._envs[0].render()


class MaskedStepper:
    """Goes through the vector env's interface, and resets rows with a ``reset_mask``.

    In next-step mode that reset comes before the autoreset would, and cancels it. In same-step
    mode the env has already reset, so its first observation is held until it is asked for.
    """

    def __init__(self, vector_env: VectorEnv, codec: ObservationCodec, masks: bool) -> None:
        self.vector_env, self._codec, self._masks = vector_env, codec, masks
        self._same_step = _mode(vector_env) == AutoresetMode.SAME_STEP
        self._held = np.zeros(vector_env.num_envs, bool)
        self._first: Arrays = {}

    def reset(self, rows: list[int], seeds: list[int | None]) -> Arrays:
        mask = np.zeros_like(self._held)
        mask[rows] = [
            seed is not None or not self._held[row] for row, seed in zip(rows, seeds, strict=True)
        ]
        self._held[rows] = False
        if mask.any():
            if not (self._masks or mask.all()):
                raise _cannot_reset_rows(self.vector_env)
            options = None if mask.all() else {"reset_mask": mask}
            batch, _ = self.vector_env.reset(seed=self._seed(rows, seeds), options=options)
            self._first = self._codec.convert(batch, listed=False)
        return {key: value[rows] for key, value in self._first.items()}

    def _seed(self, rows: list[int], seeds: list[int | None]) -> Any:
        if _is_generic(self.vector_env):
            given = dict(zip(rows, seeds, strict=True))
            return [given.get(row) for row in range(len(self._held))]
        return seeds[0]  # Other vector envs promise to take one number only.

    def step(self, actions: np.ndarray) -> tuple[Arrays, Any, Any, Any]:
        batch, reward, terminated, truncated, info = self.vector_env.step(actions)
        self._info = info
        observations = self._codec.convert(batch, listed=False)
        if self._same_step:
            self._held = np.logical_or(terminated, truncated)
            if self._held.any():
                self._first = self._codec.convert(batch, listed=False)
                final = self._codec.convert(list(info["final_obs"][self._held]), listed=True)
                for key, value in final.items():
                    observations[key][self._held] = value
        return observations, reward, terminated, truncated

    def reported(self, key: str) -> Any:
        def column(info: dict[str, Any]) -> np.ndarray:
            if key not in info:
                return np.array(np.nan)
            least = np.reshape(info[key], (len(self._held), -1)).min(1)
            return np.where(info.get(f"_{key}", True), least, np.nan)

        # For an env that has just reset itself, the step's own info has moved.
        return np.where(self._held, column(self._info.get("final_info", {})), column(self._info))

    def render(self) -> Any:
        return (self.vector_env.render() or [None])[0]


def make_stepper(
    vector_env: VectorEnv, codec: ObservationCodec, threads: int
) -> DirectStepper | MaskedStepper:
    """Return the fastest stepper that is exact for ``vector_env``, or raise if none is."""
    if type(vector_env) is SyncVectorEnv:
        return DirectStepper(vector_env, codec, threads)
    same_step = _mode(vector_env) == AutoresetMode.SAME_STEP
    if not same_step:
        _check_for_broken_masks(vector_env)
    elif isinstance(inner := vector_env.unwrapped, SyncVectorEnv):
        inner.envs = [_CopyFinalObservation(env) for env in inner.envs]
    elif isinstance(inner, AsyncVectorEnv):
        _check_for_reused_arrays(inner)
    masks = _is_generic(vector_env) or _honours_reset_mask(vector_env.unwrapped)
    if masks or same_step:
        return MaskedStepper(vector_env, codec, masks)
    spec = copy.deepcopy(vector_env.spec)
    if isinstance(vector_env, VectorWrapper) or spec is None or spec.entry_point is None:
        raise _cannot_reset_rows(vector_env)
    # gymnasium.make_vec picks such an env by default, so build the same one the exact way.
    spec.kwargs["vectorization_mode"] = "sync"
    vector_env.close()
    return make_stepper(gym.make_vec(spec, vector_env.num_envs), codec, threads)


def _mode(vector_env: VectorEnv) -> AutoresetMode:
    # The attribute comes first because several vector envs share one metadata dict per class.
    default = vector_env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(getattr(vector_env.unwrapped, "autoreset_mode", default))


def _is_generic(vector_env: VectorEnv) -> bool:
    return isinstance(vector_env.unwrapped, SyncVectorEnv | AsyncVectorEnv)


def _check_for_broken_masks(vector_env: VectorEnv) -> None:
    layer = vector_env
    while isinstance(layer, VectorWrapper):
        if isinstance(
            layer, vector_wrappers.NormalizeObservation | vector_wrappers.NormalizeReward
        ):
            name = type(layer).__name__
            raise UsageError(
                f"gymnasium's vector {name} cannot reset one env alone. "
                f"Use rlkit_plugins.transforms.{name} instead."
            )
        layer = layer.env
    if isinstance(layer, AsyncVectorEnv) and not layer.shared_memory:
        raise UsageError(
            "An AsyncVectorEnv without shared memory still autoresets after a masked reset, which "
            'invents a step. Pass it shared_memory=True or autoreset_mode="SameStep".'
        )


class _CopyFinalObservation(gym.Wrapper):
    """In same-step mode gymnasium resets an env before it has copied the final observation."""

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            observation = copy.deepcopy(observation)
        return observation, reward, terminated, truncated, info


def _check_for_reused_arrays(vector_env: AsyncVectorEnv) -> None:
    """Its envs are out of reach of ``_CopyFinalObservation``, so try one more here."""
    with vector_env.env_fns[0]() as env:
        env.reset()
        last = env.step(env.action_space.sample())[0]
        kept = copy.deepcopy(last)
        env.reset()
        reused = not data_equivalence(last, kept, exact=True)
    if reused:
        raise UsageError(
            "The env's reset overwrites the array that its step returned, so same-step autoreset "
            'loses final observations. Use autoreset_mode="NextStep", or return a copy.'
        )


def _honours_reset_mask(vector_env: VectorEnv) -> bool:
    """Try a reset of the first env, and see whether the others stay as they are."""
    if vector_env.num_envs == 1:
        return True
    vector_env.reset()
    before, *_ = vector_env.step(vector_env.action_space.sample())
    before = copy.deepcopy(before)
    after, _ = vector_env.reset(options={"reset_mask": np.arange(vector_env.num_envs) == 0})
    old, new = (list(iterate(vector_env.observation_space, x))[1:] for x in (before, after))
    return data_equivalence(old, new, exact=True)


def _cannot_reset_rows(vector_env: VectorEnv) -> UsageError:
    return UsageError(
        f"{type(vector_env.unwrapped).__name__} ignores reset_mask, so one env cannot be reset "
        'alone. Make it with vectorization_mode="sync".'
    )

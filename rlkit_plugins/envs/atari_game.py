"""``AtariEnv``'s preprocessing for ale-py's single-game env, which wrappers and workers need."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from rlkit_plugins.errors import UsageError
from rlkit_plugins.keys import END_OF_LIFE

PREPROCESSING = ("noop_max", "fire_reset", "maxpool", "grayscale", "size", "life_loss", "actions")
_KEYS = ("NOOP", "FIRE")


def make_game(
    *,
    frameskip: int | Sequence[int] = 4,
    noop_max: int = 0,
    fire_reset: bool = False,
    maxpool: bool = False,
    grayscale: bool = False,
    size: Sequence[int] | None = None,
    actions: Sequence[int] | None = None,
    **settings: Any,
) -> gym.Env:
    """Take ``AtariEnv``'s options. ``frameskip`` may also be a range to draw from, (low, high)."""
    from ale_py.env import AtariEnv as Game

    skips = range(frameskip, frameskip + 1) if isinstance(frameskip, int) else range(*frameskip)
    if not skips or skips[0] < 1 or noop_max < 0:
        raise UsageError(
            f"frameskip={frameskip} must be positive, and noop_max={noop_max} not negative."
        )
    pictures = settings.get("obs_type") != "ram" and not settings.get("sound_obs")
    if not pictures and (maxpool or grayscale or size):
        raise UsageError("maxpool, grayscale and size apply only where the screen alone is seen.")
    if grayscale:
        settings["obs_type"] = "grayscale"
    env: gym.Env = _Steps(Game(frameskip=1, **settings), skips, noop_max, fire_reset, maxpool)
    env = _Resized(env, size) if grayscale or size else env
    return env if actions is None else _Offered(env, actions)


class _Steps(gym.Wrapper):
    def __init__(self, game: Any, skips: range, noop_max: int, fire: bool, maxpool: bool) -> None:
        super().__init__(game)
        self._skips, self._noop_max, self._maxpool = skips, noop_max, maxpool
        meanings = game.get_action_meanings()
        self._idle: Any
        self._fire: Any
        if game.continuous:
            self._idle, self._fire = np.zeros(3, np.float32), np.array([0, 0, 1], np.float32)
        else:
            self._idle, self._fire = (meanings.index(x) if x in meanings else 0 for x in _KEYS)
        self._fires = fire and "FIRE" in meanings

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        frame, info = self.env.reset(seed=seed, options=options)
        idle = int(self.np_random.integers(max(1, self._noop_max))) - self._fires
        for action in [self._fire] * self._fires + [self._idle] * idle:
            frame, _, terminated, truncated, info = self.env.step(action)
            if terminated or truncated:
                frame, info = self.env.reset()
        return frame, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        total, frames = 0.0, []
        for _ in range(self._skips[self.np_random.integers(len(self._skips))]):
            frame, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            frames.append(frame)
            if terminated or truncated:
                break
        if self._maxpool and len(frames) > 1:
            frame = np.maximum(frames[-2], frame)
        return frame, total, terminated, truncated, info


class _Resized(gym.ObservationWrapper):
    """Gives ``[H, W, C]``. Each pixel is the mean of the area that it covers."""

    def __init__(self, env: Any, size: Sequence[int] | None) -> None:
        super().__init__(env)
        height, width, channels = (*env.observation_space.shape, 1)[:3]
        size = size or (height, width)
        if len(size) != 2 or min(size) < 1:
            raise UsageError(f"size={size} must be a positive height and width.")
        self._rows, self._columns = _shares(height, size[0]), _shares(width, size[1]).T
        self._as_it_is = (height, width) == tuple(size)
        self.observation_space = gym.spaces.Box(0, 255, (*size, channels), np.uint8)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        frame = np.atleast_3d(observation)
        if self._as_it_is:
            return frame
        planes = np.ascontiguousarray(frame.transpose(2, 0, 1), np.float32)
        # In bands, since a larger product would start the threads of numpy's BLAS.
        narrow = np.concatenate([x @ self._columns for x in np.array_split(planes, 12, 1)], 1)
        small = np.concatenate([x @ narrow for x in np.array_split(self._rows, 6)], 1)
        return np.rint(small).transpose(1, 2, 0).astype(np.uint8, order="C")


def _shares(old: int, new: int) -> np.ndarray:
    """Return ``[new, old]``: how much of each new pixel lies on each old one."""
    edges = np.linspace(0, old, new + 1)[:, None]
    covered = np.clip(edges - np.arange(old), 0, 1)
    return (np.diff(covered, axis=0) * new / old).astype(np.float32)


class _Offered(gym.ActionWrapper):
    def __init__(self, env: Any, actions: Sequence[int]) -> None:
        super().__init__(env)
        self.offered = offered_actions(actions, int(env.action_space.n))
        self.action_space = gym.spaces.Discrete(len(self.offered))

    def action(self, action: Any) -> Any:
        return self.offered[action]


def offered_actions(actions: Sequence[int] | None, choices: int) -> np.ndarray:
    """Return the game's own index of each action that a policy may take."""
    offered = np.arange(choices) if actions is None else np.array(actions, np.int64)
    if offered.size == 0 or offered.min() < 0 or offered.max() >= choices:
        raise UsageError(f"AtariEnv: actions={actions} must be from 0 to {choices - 1}.")
    return offered


class LifeLoss(gym.Wrapper):
    """Reports a lost life or game in ``info``. It goes last, so no other wrapper skips a report."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        result = self.env.reset(seed=seed, options=options)
        self._lives = self._count()
        return result

    def _count(self) -> int:
        return self.unwrapped.ale.lives()  # type: ignore[attr-defined]

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        frame, reward, terminated, truncated, info = self.env.step(action)
        before, self._lives = self._lives, self._count()
        lost = terminated or self._lives < before
        return frame, reward, terminated, truncated, {**info, END_OF_LIFE: lost}

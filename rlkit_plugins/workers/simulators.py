"""What runs inside a worker, and the messages that it exchanges."""

import pickle
import random
import sys
import traceback
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rlkit_plugins.errors import UsageError
from rlkit_plugins.keys import Key
from rlkit_plugins.spaces import (
    ActionCodec,
    Arrays,
    ObservationCodec,
    array_dtype,
    outcome,
    reported,
)

Message = tuple[Any, ...]
"""The name of a method of ``Simulators``, and its arguments."""

_FLAGS = ("terminated", "truncated")


class Failure(NamedTuple):
    """Stands in for the reply of a worker that has failed."""

    cause: str
    misuse: bool = False  # Another worker would fail in the same way.


class Wire:
    """Packs each env's result into one record, so a batch of replies decodes in one step.

    Attributes:
        info_keys: those of the given ones that are not observations.
    """

    def __init__(self, env: gym.Env, info_keys: Sequence[str]) -> None:
        self.observations = ObservationCodec(env.observation_space)
        self.action_space = ActionCodec(env.action_space).space
        self.action_dtype = array_dtype(self.action_space)
        self.info_keys = [key for key in info_keys if key not in self.observations.spaces]
        fields: dict[Key, tuple[Any, Any]] = {
            key: (array_dtype(space), space.shape)
            for key, space in self.observations.spaces.items()
        }
        fields |= dict.fromkeys([*self.info_keys, "reward"], (np.float32, (1,)))
        fields |= dict.fromkeys(_FLAGS, (np.bool_, (1,)))
        self.record = np.dtype([(str(key), *form) for key, form in fields.items()])
        self._names = {key: str(key) for key in fields}
        self._observed = list(fields)[:-3]

    def fits(self, other: "Wire") -> bool:
        return (self.record, self.action_space) == (other.record, other.action_space)

    def pack(self, results: Sequence[tuple[Any, ...]], call: str) -> bytes:
        """Encode what each env's ``step`` returned."""
        observations, reward, terminated, truncated, infos = zip(*results, strict=True)
        records = np.empty(len(results), self.record)
        arrays = self.observations.convert(observations, listed=True)
        ending = outcome(reward, terminated, truncated)
        for key, value in (*arrays.items(), *zip(("reward", *_FLAGS), ending, strict=True)):
            if value.dtype.kind == "f" and not np.isfinite(value).all():
                raise FloatingPointError(f"The env's {call} gave NaN or infinity in {key!r}.")
            records[self._names[key]] = value
        for key in self.info_keys:
            records[key][:, 0] = [reported(info, key) for info in infos]
        return records.tobytes()

    def unpack(self, replies: Sequence[bytes], *, stepped: bool) -> Arrays:
        """Return the replies' rows, joined. Those of a reset have observations only."""
        records = np.frombuffer(b"".join(replies), self.record)
        keys = self._names if stepped else self._observed
        arrays = {key: records[self._names[key]].copy() for key in keys}
        if stepped:
            arrays["done"] = arrays["terminated"] | arrays["truncated"]
        return arrays


class Simulators:
    """A worker's envs, which step one after another. None resets unless it is asked to."""

    def __init__(self) -> None:
        self._envs: list[gym.Env] = []

    def answer(self, message: Message) -> Any:
        try:
            return getattr(self, message[0])(*message[1:])
        except UsageError as error:
            return Failure(str(error), misuse=True)
        except Exception:
            return Failure(traceback.format_exc().rstrip())

    def start(self, pickled_env_fns: bytes, info_keys: Sequence[str], path: list[str]) -> Wire:
        sys.path += [folder for folder in path if folder not in sys.path]
        self._envs = [make() for make in pickle.loads(pickled_env_fns)]
        for env in self._envs:
            if not isinstance(env, gym.Env):
                raise UsageError(
                    f"Each of env_fns must return one gymnasium env, not {type(env).__name__}."
                )
        self._actions = ActionCodec(self._envs[0].action_space)
        self._wire, *others = (Wire(env, info_keys) for env in self._envs)
        check_alike(self._wire, others)
        self._action_shape = (len(self._envs), *(self._wire.action_space.shape or ()))
        return self._wire

    def reset(self, indices: Sequence[int], seeds: Sequence[int | None]) -> bytes:
        if (first := seeds[0]) is not None:
            # Some simulators draw from the global generators.
            random.seed(first + 1)
            np.random.seed(first + 1)
            if torch := sys.modules.get("torch"):  # A worker has it only if its env imports it.
                torch.manual_seed(first + 1)
        starts = [self._envs[i].reset(seed=seed) for i, seed in zip(indices, seeds, strict=True)]
        return self._wire.pack([(x, 0.0, False, False, {}) for x, _ in starts], "reset")

    def step(self, packed: bytes) -> bytes:
        offered = np.frombuffer(packed, self._wire.action_dtype).reshape(self._action_shape)
        actions = self._actions(offered)
        return self._wire.pack([env.step(actions[i]) for i, env in enumerate(self._envs)], "step")

    def close(self) -> None:
        for env in self._envs:
            env.close()


def check_alike(first: Wire, others: Sequence[Wire]) -> None:
    for other in others:
        if not first.fits(other):
            one, two = (f"{x.observations.spaces} and {x.action_space}" for x in (first, other))
            raise UsageError(f"The envs must have the same spaces. One has {one}; another {two}.")

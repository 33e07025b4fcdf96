"""A TorchRL env over ale-py's threaded vector emulator."""

import difflib
from collections.abc import Sequence
from types import ModuleType

import numpy as np
import torch
from torchrl.data import Bounded, Categorical, TensorSpec

from rlkit_plugins.cores import usable_cores
from rlkit_plugins.envs.atari_game import offered_actions
from rlkit_plugins.envs.simulator import SimulatorEnv
from rlkit_plugins.errors import UsageError
from rlkit_plugins.keys import END_OF_LIFE, Key
from rlkit_plugins.spaces import Arrays


def import_ale() -> ModuleType:
    """Import ale-py, which registers the Atari ids with gymnasium."""
    try:
        import ale_py.vector_env
    except ModuleNotFoundError as error:
        raise UsageError("Atari games need ale-py: pip install ale-py") from error
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    return ale_py


class AtariEnv(SimulatorEnv):
    """Plays ``game``, a ROM name such as ``"pong"``. The defaults are those of ``ALE/Game-v5``.

    ``"pixels"`` is uint8 ``[envs, H, W, C]``, the reward is the game's own, and an episode is a
    whole game.

    Args:
        frameskip: emulator frames for each step.
        repeat_action_probability: the chance, each frame, that the previous action sticks.
        noop_max: start each game with a random number of idle frames, up to this.
        fire_reset: press FIRE at the start of each game, where it has that action.
        maxpool: take the brighter of a step's last two frames.
        grayscale: one channel instead of three.
        size: ``(H, W)``. The emulator's threads resize, with an area filter.
        life_loss: add ``"end-of-life"``, true when a life or the game is lost. The game goes on,
            and ``GAE`` treats the step as terminal.
        actions: the indices of the game's actions to offer. All of them by default.
        max_num_frames_per_episode: the time limit, which truncates.
        num_threads: emulator threads. By default one for each env, up to four for each core.
    """

    def __init__(
        self,
        game: str,
        num_envs: int = 1,
        *,
        frameskip: int = 4,
        repeat_action_probability: float = 0.25,
        noop_max: int = 0,
        fire_reset: bool = False,
        maxpool: bool = False,
        grayscale: bool = False,
        size: Sequence[int] = (210, 160),
        life_loss: bool = False,
        full_action_space: bool = False,
        actions: Sequence[int] | None = None,
        max_num_frames_per_episode: int = 108_000,
        num_threads: int | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        ale = import_ale()
        if game not in (games := ale.roms.get_all_rom_ids()):
            nearest = difflib.get_close_matches(game.lower(), games, n=1, cutoff=0)[0]
            raise UsageError(f"AtariEnv: there is no game {game!r}. Did you mean {nearest!r}?")
        if len(size) != 2 or min(num_envs, frameskip, *size, max_num_frames_per_episode) < 1:
            raise UsageError(
                f"AtariEnv: num_envs={num_envs}, frameskip={frameskip}, size={size} (height, "
                f"width) and the time limit of {max_num_frames_per_episode} must be positive."
            )
        if noop_max < 0 or not 0 <= repeat_action_probability <= 1:
            raise UsageError(
                f"AtariEnv: noop_max={noop_max} must not be negative, and "
                f"repeat_action_probability={repeat_action_probability} must be from 0 to 1."
            )
        emulator = ale.vector_env.AtariVectorEnv(
            game,
            num_envs,
            num_threads=num_threads or min(num_envs, 4 * usable_cores()),
            frameskip=frameskip,
            repeat_action_probability=repeat_action_probability,
            noop_max=noop_max,
            use_fire_reset=fire_reset,
            maxpool=maxpool,
            grayscale=grayscale,
            img_height=size[0],
            img_width=size[1],
            full_action_space=full_action_space,
            stack_num=1,
            # ALE clips by default, which would lose the game score.
            reward_clipping=False,
            # ALE's own limit returns a stale final frame, so we count frames ourselves.
            max_num_frames_per_episode=2**30,
        )
        offered = offered_actions(actions, int(emulator.single_action_space.n))
        frame_shape = (*size, 1 if grayscale else 3)
        specs: dict[Key, TensorSpec] = {"pixels": Bounded(0, 255, frame_shape, dtype=torch.uint8)}
        if life_loss:
            specs[END_OF_LIFE] = Categorical(2, (1,), dtype=torch.bool)
        super().__init__(num_envs, specs, Categorical(len(offered)), device)
        self._emulator = emulator
        self.offered = offered
        self._frame_shape = frame_shape
        self._frame_limit = max_num_frames_per_episode
        self._life_loss = life_loss
        self._lives = np.zeros(num_envs, np.int32)
        self._frames: np.ndarray | None = None

    def _reset_simulators(self, rows: list[int], seeds: list[int | None]) -> Arrays:
        mask = np.zeros(self.num_envs, bool)
        mask[rows] = True
        # ALE takes seeds in the order of the mask, and -1 keeps an env's stream.
        seed = np.array([-1 if s is None else s for s in seeds])[np.argsort(rows)]
        options = None if mask.all() else {"reset_mask": mask}
        frames, info = self._emulator.reset(seed=seed, options=options)
        self._frames = frames.reshape(-1, *self._frame_shape)
        self._lives = info["lives"]
        arrays: Arrays = {"pixels": self._frames[rows]}
        if self._life_loss:
            arrays[END_OF_LIFE] = np.zeros((len(rows), 1), bool)
        return arrays

    def _step_simulators(
        self, action: np.ndarray
    ) -> tuple[Arrays, np.ndarray, np.ndarray, np.ndarray]:
        if self._frames is None:
            raise RuntimeError("AtariEnv: call reset before the first step.")
        frames, reward, terminated, _, info = self._emulator.step(self.offered[action])
        self._frames = frames = frames.reshape(-1, *self._frame_shape)
        arrays: Arrays = {"pixels": frames}
        if self._life_loss:
            arrays[END_OF_LIFE] = (terminated | (info["lives"] < self._lives))[:, None]
            self._lives = info["lives"]
        truncated = info["episode_frame_number"] >= self._frame_limit
        return arrays, reward.astype(np.float32)[:, None], terminated[:, None], truncated[:, None]

    def render(self) -> np.ndarray | None:
        """Return the first env's latest frame."""
        return None if self._frames is None else self._frames[0]

    def close(self, *, raise_if_closed: bool = True) -> None:
        self._emulator = None  # Its threads end when it is freed.
        super().close(raise_if_closed=raise_if_closed)

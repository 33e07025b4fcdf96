"""Action repeat for single gymnasium envs."""

from typing import Any

import gymnasium as gym

from rlkit_plugins.spaces import stacked


class ActionRepeat(gym.Wrapper):
    """Applies each action ``repeats`` times, or until the episode ends, and sums the rewards."""

    def __init__(self, env: gym.Env, repeats: int) -> None:
        super().__init__(env)
        self.repeats = repeats

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        total = 0.0
        for _ in range(self.repeats):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += stacked([reward], (), float, "reward").item()
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info

"""Action repeat for single gymnasium envs, which gymnasium 1.2 lacks."""

from typing import Any

import gymnasium as gym


class ActionRepeat(gym.Wrapper):
    """Applies each action ``repeats`` times, or until the episode ends, and sums the rewards."""

    def __init__(self, env: gym.Env, repeats: int) -> None:
        super().__init__(env)
        self.repeats = repeats

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        total = 0.0
        for _ in range(self.repeats):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info

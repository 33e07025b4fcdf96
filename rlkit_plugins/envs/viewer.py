"""A window that shows a simulator while it runs."""

import os
import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from rlkit_plugins.errors import UsageError

_SECONDS_BETWEEN_FRAMES = 1 / 30
_SMALLEST_SIDE = 400


class Viewer:
    """Draws the newest frame now and then, so the simulator never waits for the screen."""

    def __init__(self, title: str) -> None:
        import pygame

        pygame.display.init()
        driver = pygame.display.get_driver()
        if driver in ("dummy", "offscreen") and os.environ.get("SDL_VIDEODRIVER") != driver:
            raise UsageError("Watching an env needs a display, and there is none.")
        self._title, self._due, self._open = title, 0.0, True

    def show(self, render: Callable[[], np.ndarray | None]) -> None:
        if not self._open or time.monotonic() < self._due:
            return
        import pygame

        if (frame := render()) is None:
            raise UsageError('To be watched, an env must render with render_mode="rgb_array".')
        height, width = frame.shape[:2]
        zoom = max(1, _SMALLEST_SIDE // max(height, width))
        # Any other pygame env that closes takes the window with it.
        if (window := pygame.display.get_surface()) is None:
            pygame.display.init()
            window = pygame.display.set_mode((width * zoom, height * zoom))
            pygame.display.set_caption(self._title)
        if any(event.type == pygame.QUIT for event in pygame.event.get()):
            self.close()
            return
        colours = np.broadcast_to(np.atleast_3d(frame)[..., :3], (height, width, 3))
        picture = pygame.surfarray.make_surface(colours.swapaxes(0, 1))
        window.blit(pygame.transform.scale(picture, window.get_size()), (0, 0))
        pygame.display.flip()
        self._due = time.monotonic() + _SECONDS_BETWEEN_FRAMES

    def close(self) -> None:
        import pygame

        self._open = False
        pygame.display.quit()


class Watched(gym.Wrapper):
    """Shows one gymnasium env, wherever it runs."""

    def __init__(self, env: gym.Env, title: str) -> None:
        super().__init__(env)
        self._viewer = Viewer(title)

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._viewer.show(self.env.render)  # type: ignore[arg-type]
        return result


def make_watched(make: Callable[[], gym.Env], title: str) -> Watched:
    return Watched(make(), title)

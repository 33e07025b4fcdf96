"""Records one episode of a policy as a GIF."""

import math
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torchrl.envs import TransformedEnv

from rlkit_plugins.envs import make_env
from rlkit_plugins.envs.factory import find_spec
from rlkit_plugins.envs.stock_notices import is_mujoco
from rlkit_plugins.training.config import OnPolicyConfig
from rlkit_plugins.training.env_assembly import (
    build_env,
    evaluation_options,
    has_vector_emulator,
)
from rlkit_plugins.training.files import replacing
from rlkit_plugins.training.playing import own_random_stream, playing
from rlkit_plugins.training.transform_state import TransformState

_MOST_FRAMES_A_SECOND = 20
_LONGEST_SIDE = 420


def write_gif(
    path: Path, config: OnPolicyConfig, training_env: TransformedEnv, policy: Any, seed: int
) -> bool:
    """Write the GIF at the env's own speed. Returns whether the env has a picture to give."""
    if has_vector_emulator(config.env):
        steps_a_second = 60 / config.env.options.get("frameskip", 4)
    else:
        metadata = training_env.base_env.vector_env.metadata
        if "rgb_array" not in metadata.get("render_modes", ()):
            return False
        if is_mujoco(find_spec(config.env.id)) and not _has_opengl():
            # Trying would print GLFW's warnings, and a second try would abort the process.
            print("There is no GIF, since MuJoCo draws only with a display or MUJOCO_GL=egl.")
            return False
        steps_a_second = metadata.get("render_fps") or _MOST_FRAMES_A_SECOND
    steps_a_second /= config.env.action_repeat
    stride = math.ceil(steps_a_second / _MOST_FRAMES_A_SECOND)
    return save_gif(
        path, _play(config, training_env, policy, seed, stride), steps_a_second / stride
    )


def _has_opengl() -> bool:
    ways = ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL")
    return sys.platform != "linux" or any(map(os.environ.get, ways))


def save_gif(path: Path, frames: Iterable[np.ndarray], frames_a_second: float) -> bool:
    """Return whether there was anything to see."""
    images, duration = [_image(frame) for frame in frames], 1000 / frames_a_second
    if not any(image.convert("RGB").getbbox() for image in images):
        print(
            "There is no GIF, since the env drew only black. Some do under SDL_VIDEODRIVER=dummy."
        )
        return False
    with replacing(path) as draft:
        images[0].save(
            draft,
            "GIF",
            save_all=True,
            append_images=images[1:],
            duration=duration,
            loop=0,
            optimize=False,
        )
    return True


def _play(
    config: OnPolicyConfig, training_env: TransformedEnv, policy: Any, seed: int, stride: int
) -> Iterator[np.ndarray]:
    twin, options = has_vector_emulator(config.env), evaluation_options(config)
    with ExitStack() as stack:
        if "SDL_VIDEODRIVER" not in os.environ:
            # pygame draws off screen here, and would complain where there is no display. Some envs
            # take the driver "dummy" for a wish not to draw.
            os.environ["SDL_VIDEODRIVER"] = "offscreen"
            stack.callback(os.environ.pop, "SDL_VIDEODRIVER")
        stack.enter_context(own_random_stream(seed))
        env = build_env(config, 1, **options, **({} if twin else {"render_mode": "rgb_array"}))
        stack.callback(env.close)
        TransformState(training_env).copy_to(env)
        collector = stack.enter_context(
            playing(env, policy, 1, seed, greedy=config.eval.actions == "greedy")
        )
        collector.reset()
        shown = env.base_env
        if twin:
            # The policy's emulator gives small grey frames, so a twin replays its game in colour.
            full_screen = {"size": (210, 160), "grayscale": False, "maxpool": False}
            options = {**config.env.options, **options, **full_screen}
            shown = make_env(config.env.id, 1, action_repeat=config.env.action_repeat, **options)
            stack.callback(shown.close)
            shown.set_seed(seed)
            shown.reset_tensors()
        for step in range(config.eval.gif_steps):
            if step % stride == 0:
                yield shown.render()
            batch = collector.rollout()
            if batch["next", "done"].any():
                return
            if twin:
                shown.step_tensors({"action": batch["action"][:, 0]})


def _image(frame: np.ndarray) -> Image.Image:
    image = Image.fromarray(frame)
    if (side := max(image.size)) > _LONGEST_SIDE:
        image = image.reduce(math.ceil(side / _LONGEST_SIDE))
    image = image.quantize(method=Image.Quantize.FASTOCTREE)
    zoom = _LONGEST_SIDE // max(image.size)
    return image.resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST)

import numpy as np
import torch
from tensordict.nn import TensorDictModule

from rlkit_plugins.training import PPOConfig, build_env, gif, prepare
from rlkit_plugins.transforms import CropResize


def test_an_atari_gif_shows_the_very_game_that_the_policy_plays():
    config = PPOConfig(device="cpu")
    config.env.id, config.env.image_size, config.eval.gif_steps = "ALE/Pong-v5", [210, 160], 80
    config.env.options = {"maxpool": False}
    config, seen = prepare(config), []

    def act(pixels):
        seen.append(pixels[0, -1:])
        return torch.randint(6, (1,))

    policy = TensorDictModule(act, ["pixels"], ["action"])
    shown = np.stack(list(gif._play(config, build_env(config, 1), policy, seed=3, stride=1)))
    grey = CropResize((210, 160), grayscale=True)(torch.from_numpy(shown))
    assert (grey.int() - torch.stack(seen)).abs().max() <= 1

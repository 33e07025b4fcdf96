"""What each transform should give, in Pillow and float64 numpy, one step at a time.

A reference takes the untransformed ``now`` and ``after``, ``[envs, time, ...]``, and ``done``,
``[envs, time]``. It returns the transformed pair. A reward has no ``now``.
"""

import numpy as np
from PIL import Image


def stateless(function):
    return lambda now, after, done: (None if now is None else function(now), function(after))


def pillow(images, size, crop, grayscale):
    def one(array):
        top, bottom, left, right = crop
        image = Image.fromarray(array)
        image = image.crop((left, top, image.width - right, image.height - bottom))
        image = (image.convert("L") if grayscale else image).resize(size[::-1], Image.BILINEAR)
        return np.atleast_3d(image).transpose(2, 0, 1)

    results = np.stack([one(array) for array in images.reshape(-1, *images.shape[-3:])])
    return results.reshape(*images.shape[:-3], *results.shape[1:])


def differences(stacks):
    x0, x1, x2 = np.split(stacks.astype(np.float64), 3, -3)
    return np.concatenate([x0 - 2 * x1 + x2, x2 - x1, x2], -3)


def stacks_of_three(now, after, done):
    seen, following = [], []
    for env, time in np.ndindex(done.shape):
        if time == 0 or done[env, time - 1]:
            frames = [now[env, time]] * 3
        seen.append(np.concatenate(frames[-3:], -3))
        frames.append(after[env, time])
        following.append(np.concatenate(frames[-3:], -3))
    return [np.reshape(x, done.shape + x[0].shape) for x in (seen, following)]


def normalized_observations(now, after, done, clip=10):
    history = []

    def count_and_normalize(values):
        history.extend(values.astype(np.float64))
        deviation = np.sqrt(np.var(history, 0) + 1e-8)
        return np.clip((values - np.mean(history, 0)) / deviation, -clip, clip)

    seen, following = np.zeros(now.shape), np.zeros(now.shape)
    for time in range(done.shape[1]):
        starts = done[:, time - 1] | (time == 0)
        seen[:, time] = following[:, time - 1]
        seen[starts, time] = count_and_normalize(now[starts, time])
        following[:, time] = count_and_normalize(after[:, time])
    return seen, following


def discounted_returns(rewards, done, gamma):
    returns, current = np.zeros(rewards.shape), np.zeros(rewards[:, 0].shape)
    for time in range(done.shape[1]):
        returns[:, time] = current = gamma * current + rewards[:, time]
        current[done[:, time]] = 0
    return returns


def normalized_rewards(now, after, done, gamma=0.9, clip=10):
    returns = discounted_returns(after, done, gamma)
    variances = [returns[:, : time + 1].var((0, 1)) for time in range(done.shape[1])]
    return None, np.clip(after / np.sqrt(np.stack(variances) + 1e-8), -clip, clip)

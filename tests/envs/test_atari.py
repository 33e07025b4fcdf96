import gymnasium as gym
import numpy as np
import pytest
import torch
from torchrl.collectors import Collector
from torchrl.envs import StepCounter

from rlkit_plugins.envs import AtariEnv, GymVectorEnv, make_env
from rlkit_plugins.training.scores import Scorekeeper
from rlkit_plugins.transforms import ScaleReward
from tests.counting import roll

EXACT = {"repeat_action_probability": 0.0}


def replay(id, actions, **options):
    """Yield what gymnasium's single-game env does with the same actions."""
    env = gym.make(id, **EXACT, **options)
    env.reset(seed=0)
    for action in actions.tolist():
        yield (step := env.step(action))
        if step[2] or step[3]:
            env.reset()


def test_specs_hold_and_the_stock_collector_runs():
    env = make_env("ALE/Pong-v5", 2, life_loss=True, grayscale=True, size=(50, 40))
    env.check_env_specs(break_when_any_done="both")
    assert next(iter(Collector(env, frames_per_batch=8)))["pixels"].shape == (2, 4, 50, 40, 1)


def test_a_time_limit_truncates_and_gives_the_true_final_frame():
    env = make_env("ALE/Pong-v5", max_num_frames_per_episode=120, **EXACT)
    row = roll(env, 40)[0]
    expected = replay("ALE/Pong-v5", row["action"], max_num_frames_per_episode=120)
    for step, (frame, _, terminated, truncated, _) in zip(row["next"], expected, strict=True):
        assert np.array_equal(step["pixels"], frame)
        assert (step["terminated"], step["truncated"]) == (terminated, truncated)
    assert row["next", "truncated"].nonzero()[:, 0].tolist() == [29]


def test_a_lost_life_is_signalled_the_game_goes_on_and_its_true_score_is_logged():
    env = make_env("ALE/SpaceInvaders-v5", life_loss=True, **EXACT)
    batch = roll(env.append_transform(ScaleReward(clip=1)), 1100)
    steps = list(replay("ALE/SpaceInvaders-v5", batch["action"][0]))
    length = [step[2] for step in steps].index(True) + 1
    lives = np.array([3] + [step[4]["lives"] for step in steps[:length]])
    lost = batch["next", "end-of-life"][0, :length, 0].nonzero()[:, 0]
    assert lost.tolist() == sorted({*np.flatnonzero(np.diff(lives) < 0), length - 1})
    assert len(lost) >= 3
    game = Scorekeeper().update(batch)[0]
    assert (game.score, game.length) == (sum(step[1] for step in steps[:length]), length)
    assert game.score > batch["next", "reward"][0, :length].sum()


def test_no_step_is_invented_after_a_game_and_other_games_go_on():
    batch = roll(make_env("ALE/Breakout-v5", 2, **EXACT), 400)
    for row in batch:
        assert row["next", "done"].any()
        for step, (frame, reward, terminated, *_) in zip(
            row["next"], replay("ALE/Breakout-v5", row["action"]), strict=True
        ):
            assert (step["reward"], step["terminated"]) == (reward, terminated)
            assert terminated or np.array_equal(step["pixels"], frame)


def test_a_game_in_progress_is_really_reset_when_asked():
    env = make_env("ALE/Pong-v5", **EXACT).append_transform(StepCounter(25))
    frames = roll(env, 26)["pixels"][0]
    assert torch.equal(frames[25], frames[0])
    assert not torch.equal(frames[24], frames[0])


def games_differ(id, **options):
    env = make_env(id, 2, **options)
    env.set_seed(0)
    moves = iter([2, 3] * 40)
    same_move = lambda td: td.set("action", torch.tensor([next(moves)] * 2))  # noqa: E731
    return not torch.equal(*env.rollout(80, same_move)["pixels"])


def test_an_id_means_the_sticky_actions_that_it_means_to_gymnasium():
    assert games_differ("ALE/Pong-v5")
    assert not games_differ("PongNoFrameskip-v4")


def test_no_op_starts_vary_the_game():
    assert games_differ("ALE/Pong-v5", noop_max=30, **EXACT)


def test_an_action_subset_maps_to_the_games_own_actions():
    row = roll(make_env("ALE/Pong-v5", actions=[0, 2, 3], **EXACT), 40)[0]
    *_, (frame, *_) = replay("ALE/Pong-v5", torch.tensor([0, 2, 3])[row["action"]])
    assert np.array_equal(row["next", "pixels"][-1], frame)


def test_settings_that_only_the_single_game_has_go_through_gymnasium():
    assert isinstance(make_env("Pong-v4"), GymVectorEnv)
    assert make_env("ALE/Pong-v5", obs_type="ram").reset()["observation"].shape == (1, 128)


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="Did you mean 'ms_pacman'"):
        AtariEnv("MsPacman")
    with pytest.raises(ValueError, match="from 0 to 5"):
        AtariEnv("pong", actions=[6])


def test_action_repeat_multiplies_the_frame_skip():
    repeated = make_env("ALE/Pong-v5", action_repeat=3, max_num_frames_per_episode=120)
    assert repeated.rollout(50).batch_size == (1, 10)

"""The options that the classic experiments need."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from rlkit_plugins.training import PPOConfig, prepare
from rlkit_plugins.training import run as run_module
from tests.recipes.folders import COUNTING, TINY, column, stored, summary

pygame = pytest.importorskip("pygame")


def test_cartpole_classic_learns_with_no_critic_from_fifty_episodes_a_round(rlkit, capsys):
    run = rlkit("preset=cartpole_classic", "target_return=198", "eval.gif_steps=0", "device=cpu")
    assert summary(run)["eval_return"] >= 195
    assert set(column(run, "episodes")) == {50}
    assert not any("value" in name or "critic" in name for name in stored(run, "model"))
    assert stored(run, "learner")["count"] == 10 * len(column(run, "step"))
    assert (
        f"Milestone 195 passed at {summary(run)['milestones']['195']:,}" in capsys.readouterr().out
    )


def test_total_batches_ends_the_run_and_its_schedules(rlkit):
    run = rlkit(COUNTING, *TINY, "total_batches=2", "lr=0.004")
    assert (column(run, "step"), column(run, "lr")) == ([64, 128], [0.004, 0.002])


def test_a_slow_copy_acts_and_moves_its_share_of_the_way_after_each_batch(rlkit):
    start = stored(rlkit(COUNTING, *TINY, "lr=0", run_dir="start"), "model")
    run = rlkit(COUNTING, *TINY, "acting_rate=0.1", "total_batches=1", "init_from=start", "seed=1")
    learned, acting = stored(run, "model"), stored(run, "acting")
    for name, old in start.items():
        assert not np.array_equal(learned[name], old)
        np.testing.assert_allclose(acting[name], 0.9 * old + 0.1 * learned[name], atol=1e-6)
    # One update a batch starts from a ratio of 1 only if the learner itself acted.
    first_updates = [COUNTING, *TINY, "epochs=1", "lr=0.01"]
    assert max(column(rlkit(*first_updates, run_dir="own"), "kl")) < 1e-6
    assert min(column(rlkit(*first_updates, "acting_rate=0.1", run_dir="slow"), "kl")[1:]) > 1e-5


@pytest.mark.parametrize(
    ("options", "targets"),
    [
        (["returns=monte_carlo"], [3, 2, 1]),
        (["n_steps=2"], [2, 2, 1]),
        (["returns=gae", "gae_lambda=0"], [1, 1, 1]),
    ],
)
def test_returns_chooses_the_value_targets(rlkit, monkeypatch, options, targets):
    monkeypatch.setattr("torch.nn.init.orthogonal_", lambda weight, gain: weight.data.zero_())
    settings = [
        "gamma=1",
        "lr=0",
        "env.normalize_reward=false",
        "rollout_length=6",
        "value_coeff=1",
    ]
    run = rlkit(COUNTING, *TINY, *settings, *options)
    assert column(run, "loss_critic")[0] == pytest.approx(np.square(targets).mean())


def test_an_action_is_repeated_until_the_episode_ends_and_counts_as_one_step(rlkit):
    run = rlkit(COUNTING, *TINY, "env.options.length=7", "env.action_repeat=3")
    assert (*{*column(run, "episode_return")}, *{*column(run, "episode_length")}) == (7, 3)
    assert summary(run)["eval_return"] == 7


@pytest.mark.parametrize("option", ["eval.gif_every=100", "eval.gif_every_episodes=30"])
def test_gifs_and_curves_appear_during_a_run_and_do_not_change_it(rlkit, monkeypatch, option):
    task = ["env.id=CartPole-v1", "env.options.max_episode_steps=4", *TINY]
    plain = rlkit(*task, run_dir="plain")
    sizes, record = [], run_module.Run.record

    def record_and_look(self, *arguments):
        record(self, *arguments)
        sizes.append(Image.open("run/curves.png").size)

    monkeypatch.setattr(run_module.Run, "record", record_and_look)
    run = rlkit(*task, option, "eval.gif_steps=4", "curves_seconds=1e-9")
    names = sorted(path.name for path in (run / "gifs").iterdir())
    assert names == ["step_0000000128.gif", "step_0000000256.gif"]
    assert sizes == [(1000, 650)] * 4
    assert column(run, "loss_critic") == column(plain, "loss_critic")


def test_each_milestone_is_announced_once_and_only_when_it_is_passed(rlkit, capsys):
    run = rlkit(COUNTING, *TINY, "milestones=[4,3,-1.5]", "eval.every=0")
    assert summary(run)["milestones"] == {"-1.5": 128, "3": 128}
    assert capsys.readouterr().out.count("Milestone") == 2


def test_watching_shows_the_training_env_and_closing_the_window_lets_it_train_on(
    rlkit, monkeypatch
):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setattr("rlkit_plugins.envs.viewer._SECONDS_BETWEEN_FRAMES", 0)
    shown = []

    def look():
        shown.append(pygame.surfarray.array3d(pygame.display.get_surface()))
        if len(shown) == 40:
            pygame.event.post(pygame.event.Event(pygame.QUIT))

    monkeypatch.setattr(pygame.display, "flip", look)
    run = rlkit(
        "env.id=CartPole-v1", *TINY, "env.watch=true", "eval.gif_steps=2", "eval.gif_every=64"
    )
    assert (len(shown), shown[0].shape, summary(run)["steps"]) == (40, (600, 400, 3), 256)
    assert shown[0].mean() > 200 and not np.array_equal(shown[0], shown[-1])


@pytest.mark.skipif(bool({"DISPLAY", "WAYLAND_DISPLAY"} & {*os.environ}), reason="has a display")
@pytest.mark.skipif(os.uname().sysname != "Linux", reason="may have a display")
def test_watching_with_no_display_is_refused(rlkit, monkeypatch):
    monkeypatch.delenv("SDL_VIDEODRIVER", raising=False)
    pygame.display.quit()
    with pytest.raises(SystemExit, match="needs a display"):
        rlkit("env.watch=true")


def test_a_run_folder_of_format_1_opens_and_its_config_runs_again(rlkit):
    old = Path(__file__).parents[1] / "stored" / "format1"
    again = ["--config-path", str(old), "--config-name", "config"]
    assert column(rlkit(*again), "loss_critic") == pytest.approx(
        column(old, "loss_critic"), rel=1e-3
    )
    run = rlkit(*again, f"init_from={old}", "lr=0", run_dir="onward")
    np.testing.assert_equal(stored(run, "model"), stored(old, "model"))
    count = "transforms.0.moments.0.count"
    assert stored(run, "transforms")[count] == 2 * stored(old, "transforms")[count]


@pytest.fixture
def three_cores(monkeypatch):
    monkeypatch.setattr("rlkit_plugins.training.process.usable_cores", lambda: 3)
    torch.set_num_threads(3)


def test_an_earlier_runs_single_thread_does_not_hold_back_a_later_run(three_cores):
    for id, threads in [("CartPole-v1", 1), ("ALE/Pong-v5", 3)]:
        settings = PPOConfig(device="cpu")
        settings.env.id = id
        assert prepare(settings).threads == threads


@pytest.mark.parametrize(("envs", "expected"), [(8, 1), (64, 2), (256, 3)])
def test_a_wide_network_acts_on_more_threads_only_for_many_envs(three_cores, envs, expected):
    settings = PPOConfig(device="cpu")
    settings.env.id, settings.env.num_envs = "CartPole-v1", envs
    settings.network.hidden = [512, 512]
    prepared = prepare(settings)
    assert (prepared.threads, prepared.acting_threads) == (3, expected)

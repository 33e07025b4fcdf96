import pytest

from tests.recipes.folders import COUNTING, TINY, column, config, stored, summary

WORKERS = [*TINY, "workers.backend=process", "eval.every=0", "eval.episodes=2"]


def unreliable(**options):
    arguments = "".join(f", {name}: {value}" for name, value in options.items())
    return f"env.wrappers=[{{_target_: tests.unreliable.Unreliable{arguments}}}]"


@pytest.mark.parametrize("command", ["ppo", "a2c"])
def test_a_run_goes_on_through_failures_and_logs_only_whole_episodes(rlkit, command):
    settings = [x for x in WORKERS if command == "ppo" or not x.startswith("epochs")]
    faults = unreliable(fault="raise", at=101)
    run = rlkit(
        *settings,
        "env.id=Pendulum-v1",
        "env.options.max_episode_steps=7",
        faults,
        "log_steps=128",
        command=command,
    )
    assert sum(column(run, "worker_failures")) >= 1
    assert set(column(run, "episode_length")) == {7}
    assert min(column(run, "worker_rate/0") + column(run, "worker_rate/1")) >= 0
    assert summary(run)["steps"] == 256 and summary(run)["eval_episodes"] == 20
    counts = [x for name, x in stored(run, "transforms").items() if name.endswith("count")]
    assert len(counts) == 2 and min(counts) >= 256


def test_spare_workers_shrink_the_batch_and_scores_stay_whole(rlkit):
    run = rlkit(
        *WORKERS,
        "env.id=Pendulum-v1",
        "env.options.max_episode_steps=50",
        "env.num_envs=3",
        "workers.spare=1",
        unreliable(delay=0.001),
    )
    assert column(run, "step") == [64, 128, 192, 256]
    assert sum(column(run, "dropped_steps")) > 0 and set(column(run, "lag_max")) == {0}
    assert set(column(run, "episode_length")) == {50}


def test_repeated_failure_leaves_a_checkpoint_and_the_workers_traceback(rlkit, tmp_path):
    with pytest.raises(SystemExit, match=r"(?s)failed 2 times.*unreliable.py.*knee bent"):
        rlkit(
            *WORKERS,
            "env.id=Pendulum-v1",
            "total_steps=9999",
            "workers.max_failures=2",
            unreliable(fault="raise", at=90),
        )
    assert stored(tmp_path / "run", "model")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["workers.backend=none", "workers.address=auto"], "need workers.backend=ray"),
        (["workers.envs_per_worker=3"], "env.num_envs=2 must be a multiple"),
        (["workers.spare=1", "workers.backend=none"], "needs workers.backend"),
        (["workers.spare=2"], "less than the 2 workers"),
        (["workers.fragment_length=5"], "rollout_length=32 must be a multiple"),
        (["workers.spare=1", "workers.fragment_length=8"], "one fragment"),
        (["episodes_per_batch=4"], "Workers give fragments"),
    ],
)
def test_sizes_that_do_not_fit_are_refused(rlkit, settings, message):
    with pytest.raises(SystemExit, match=message):
        rlkit(*WORKERS, COUNTING, *settings)


def test_an_evaluation_that_always_crashes_ends_with_the_workers_traceback(rlkit, monkeypatch):
    monkeypatch.setattr("rlkit_plugins.training.playing._MOST_CUTS", 2)
    with pytest.raises(SystemExit, match=r"(?s)Evaluation cannot finish.*unreliable.py.*knee bent"):
        rlkit(*WORKERS, "env.id=Pendulum-v1", unreliable(fault="raise", at=120))


@pytest.mark.parametrize("preset", ["prosthetics", "prosthetics_classic"])
def test_a_prosthetics_preset_also_trains_a_quick_env(rlkit, preset):
    others = ["env.id=Pendulum-v1", "~env.options.integrator_accuracy", "eval.max_steps=5"]
    sizes = ["env.num_envs=2", "workers.spare=0", "total_steps=256", "eval.episodes=2"]
    run = rlkit(f"preset={preset}", *others, *sizes, "eval.gif_steps=0", "device=cpu")
    assert config(run)["workers"]["backend"] == "process" and summary(run)["steps"] == 256

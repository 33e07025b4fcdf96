import json
import subprocess
import sys
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from PIL import Image

from rlkit_plugins import runs
from rlkit_plugins.errors import UsageError
from rlkit_plugins.seeding import derive_seeds
from rlkit_plugins.training.judging import Judge
from tests.recipes.folders import COUNTING, SMALL_RUNS, TINY, column, config, summary
from tests.runs.exported import evaluate_exported

HOPPER = ["preset=mujoco", "env.id=Hopper-v5", *TINY]
PONG = ["preset=pong", *TINY, "env.options.max_num_frames_per_episode=1000", "eval.every=1000"]
PONG += ["precision=fp32"]  # As the exported file has, or the same draw could pick another action.
TASKS = [
    ("ppo", HOPPER),
    ("ppo", PONG),
    ("ppo", [*SMALL_RUNS["ppo"], "env.frames=3"]),
    ("ppo", ["env.id=Blackjack-v1", *TINY, "env.frames=2"]),
    ("multi-agent-dqn", [*SMALL_RUNS["multi-agent-dqn"], "env.frames=2", "eval.every=320"]),
]
PLAIN_TORCH = """
import json, sys, gymnasium as gym, torch
policy, returns = torch.export.load(sys.argv[1]).module(), []
for seed in json.loads(sys.argv[2]):
    env = gym.make("Hopper-v5")
    for episode in range(5):
        observation, total, over = env.reset(seed=None if episode else seed)[0], 0, False
        while not over:
            action = policy(torch.tensor(observation).float()[None])["action"][0]
            observation, reward, terminated, truncated, _ = env.step(action.numpy())
            total, over = total + reward, terminated or truncated
        returns.append(total)
assert not {"rlkit_plugins", "torchrl", "tensordict"} & set(sys.modules)
print(sum(returns) / len(returns))
"""


@pytest.mark.parametrize(
    ("recipe", "settings"), TASKS, ids=["hopper", "pong", "stacked", "tuple", "tag"]
)
def test_eval_and_the_exported_file_repeat_the_runs_own_evaluation(rlkit, recipe, settings):
    expected = summary(run := rlkit(*settings, command=recipe))["eval_return"]
    generator = torch.get_rng_state()
    assert runs.evaluate(run, gif=False).eval_return == expected
    assert torch.get_rng_state().equal(generator)
    assert evaluate_exported(run, runs.export(run)) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("frames", [1, 2])
def test_a_board_with_flags_is_exported(rlkit, frames):
    board = ["env.id=tests.users_code:Target-v0", "env.options.observation=board"]
    run = rlkit(*board, *TINY, f"env.frames={frames}")
    assert config(run)["env"]["codes"] == ["observation"]
    policy = torch.export.load(runs.export(run, trust_code=True)).module()  # It checks itself.
    boards = torch.zeros(5, frames, 3, 3, dtype=torch.int64).squeeze(1)
    assert policy(boards)["action"].shape == (5,)


def test_the_exported_file_plays_in_a_fresh_process_with_only_torch(rlkit, command):
    run = rlkit(*HOPPER)
    assert command("export", run, "out=a b/é.pt2") == "Wrote a b/é.pt2\n"
    seeds = json.dumps(derive_seeds(4, derive_seeds(1, 0, 1, 256)[0]))
    printed = subprocess.check_output([sys.executable, "-c", PLAIN_TORCH, "a b/é.pt2", seeds])
    assert float(printed) == pytest.approx(summary(run)["eval_return"], rel=1e-3)


def test_eval_gives_an_interval_and_a_gif_and_other_episodes_for_another_seed(rlkit, command):
    run = rlkit(*SMALL_RUNS["ppo"])
    result = runs.evaluate(run, episodes=200)
    error = 1.96 * np.std(result.returns) / 200**0.5
    expected = result.eval_return + np.array([-error, error])
    assert len(result.returns) == 200 and result.interval == pytest.approx(expected, abs=error / 8)
    assert Image.open(result.gif).n_frames > 2
    printed = command("eval", run, "gif=false")
    assert f"{summary(run)['eval_return']:.1f} ±" in printed and "95% confidence" in printed
    assert command("eval", run, "gif=false", "seed=1") != printed


def test_the_best_checkpoint_outlives_later_ones(rlkit, monkeypatch):
    def peaked(evaluate):
        return lambda self, step, *x: evaluate(self, step, *x)._replace(score=-abs(step - 128))

    for name in ("periodic", "final"):
        monkeypatch.setattr(Judge, name, peaked(getattr(Judge, name)))
    run = rlkit(*SMALL_RUNS["a2c"], "checkpoint_steps=32", "eval.every=64", command="a2c")
    steps = sorted(int(path.name[-12:]) for path in run.glob("checkpoints/*"))
    assert steps == [128, 576, 608, 640] and len(column(run, "eval_return")) == 9
    chosen = [runs.evaluate(run, checkpoint=x, gif=False).step for x in ("best", "last", 576)]
    assert chosen == [128, 640, 576]
    with pytest.raises(UsageError, match=r"a step in \[128, 576"):
        runs.export(run, checkpoint=5)


class Odd(gym.Wrapper):
    """Counts its discrete observations and actions from other numbers than 0."""

    observation_space = gym.spaces.Dict(
        cell=gym.spaces.Discrete(2, start=5), seen=gym.spaces.Box(0, 255, (12, 10, 3), np.uint8)
    )
    action_space = gym.spaces.MultiDiscrete([2, 2], start=[-7, 20])

    def reset(self, **options):
        return {"cell": 5, "seen": self.env.reset(**options)[0]}, {}

    def step(self, action):
        seen, *rest = self.env.step(0)
        return {"cell": 6, "seen": seen}, *rest


def test_the_file_takes_and_gives_the_simulators_own_values(rlkit):
    wrapper = f"env.wrappers=[{__name__}.Odd]"
    sizes = [
        "env.images=[seen]",
        "env.image_size=[36,36]",
        "env.frames=2",
        "env.frame_padding=zeros",
    ]
    run = rlkit("env.id=tests.counting:CountingPixels-v0", *TINY, wrapper, *sizes)
    with zipfile.ZipFile(path := runs.export(run, trust_code=True)) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith("rlkit.json"))
        about = json.loads(archive.read(name))
    assert about["inputs"]["seen"] == {"shape": ["rows", 2, 12, 10, 3], "dtype": "uint8"}
    policy = torch.export.load(path).module()
    for rows in (1, 200):
        outputs = policy(torch.full((rows,), 6), torch.zeros(rows, 2, 12, 10, 3, dtype=torch.uint8))
        assert outputs["action"].equal(outputs["logits"].argmax(-1) + torch.tensor([-7, 20]))


def test_a_stock_transform_goes_into_the_file_unless_it_has_episode_state(rlkit):
    def with_transform(name, arguments):
        entry = f"{{_target_: torchrl.envs.{name}, in_keys: [observation], {arguments}}}"
        return rlkit(*SMALL_RUNS["ppo"], f"env.transforms=[{entry}]", run_dir=name)

    for run in (
        with_transform("ObservationNorm", "loc: 3, scale: 2"),
        with_transform("VecNormV2", "decay: 0.9"),
    ):
        assert evaluate_exported(run, runs.export(run)) == pytest.approx(
            summary(run)["eval_return"], rel=1e-4
        )
    with pytest.raises(UsageError, match="cannot be exported"):
        runs.export(with_transform("CatFrames", "N: 2, dim: -1"))
    assert not Path("CatFrames/exports").exists()


@pytest.mark.parametrize("name", ["resume", "eval", "export"])
def test_a_users_own_code_is_listed_and_imported_only_when_trusted(rlkit, command, name):
    run = rlkit(COUNTING, *TINY)
    with pytest.raises(SystemExit, match=r"(?s)tests.counting:Counting-v0.*trust_code=true"):
        command(name, run)
    assert command(name, run, "trust_code=true") and command("plot", run)


def test_a_file_that_an_earlier_release_exported_scores_as_its_run_did():
    run = Path(__file__).parents[1] / "stored" / "format2_exported"
    score = evaluate_exported(run, next(run.glob("exports/*.pt2")))
    assert score == pytest.approx(summary(run)["eval_return"], rel=1e-3)

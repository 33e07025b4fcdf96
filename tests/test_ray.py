"""Ray runs only in a network namespace of its own, so its tests run in a second pytest."""

import os
import shutil
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import gymnasium as gym
import pytest

from rlkit_plugins.collectors import StragglerCollector
from rlkit_plugins.errors import UsageError
from rlkit_plugins.recipes import ppo
from rlkit_plugins.training import PPOConfig
from tests.ray_cluster import ENVIRONMENT, ISOLATED, is_isolated, node
from tests.recipes.folders import column
from tests.unreliable import wait_until


def test_the_ray_tests_pass_in_a_network_of_their_own():
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("needs unshare and ip, and the right to make namespaces")
    tests = [sys.executable, "-m", "pytest", "-m", "ray", "-p", "no:cacheprovider", "-n0"]
    done = subprocess.run(
        [*ISOLATED, *tests, "tests/test_ray.py", "tests/collectors/test_straggler.py"],
        env=os.environ | ENVIRONMENT,
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout + done.stderr


@pytest.mark.ray
@pytest.mark.parametrize(
    ("address", "message"),
    [
        (None, "needs the address"),
        ("local", "needs the address"),
        ("127.0.0.1:9", "No Ray cluster"),
    ],
)
def test_no_cluster_is_ever_started_for_the_user(address, message):
    assert is_isolated()
    with pytest.raises(UsageError, match=message):
        StragglerCollector(
            [dict], frames_per_batch=1, fragment_length=1, backend="ray", address=address
        )


@pytest.mark.ray
def test_ppo_trains_on_two_nodes_and_survives_losing_one(cluster, tmp_path):
    second = cluster.add_node(**node(cpus=1))
    run, lost = tmp_path / "run", {}
    config = PPOConfig(total_steps=25_000, run_dir=str(run), device="cpu", rollout_length=64)
    config.epochs, config.lr, config.gamma, config.gae_lambda = 8, 2e-3, 0.98, 0.9
    config.env.id, config.env.num_envs, config.workers.envs_per_worker = "CartPole-v1", 16, 8
    config.workers.backend, config.workers.address = "ray", cluster.address
    config.eval.every, config.eval.gif_steps, config.eval.episodes = 0, 0, 4

    def lose_the_node():
        wait_until(lambda: (run / "metrics.csv").exists() and len(column(run, "step")) > 5)
        lost["step"] = column(run, "step")[-1]
        cluster.remove_node(second, allow_graceful=False)

    (thread := threading.Thread(target=lose_the_node)).start()
    summary = ppo.train(config)
    thread.join()
    failed = dict(zip(column(run, "step"), column(run, "worker_failures"), strict=True))
    assert min(step for step, count in failed.items() if count) > lost["step"]
    assert min(column(run, f"worker_rate/{worker}")[-1] for worker in (0, 1)) > 0
    assert summary["steps"] >= 25_000 and summary["eval_return"] > 150


@pytest.mark.ray
def test_a_collector_that_outlives_the_connection_starts_no_cluster(cluster):
    import ray

    sizes = {"frames_per_batch": 1, "fragment_length": 1}
    collector = StragglerCollector(
        [partial(gym.make, "CartPole-v1")], backend="ray", address=cluster.address, **sizes
    )
    collector.rollout()
    ray.shutdown()
    with pytest.raises(UsageError, match="Ray was shut down"):
        collector.rollout()
    collector.shutdown()
    assert not ray.is_initialized()

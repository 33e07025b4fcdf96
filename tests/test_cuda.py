"""Run with ``pytest -m cuda``."""

import copy

import pytest
import torch
from torchrl.collectors import Collector
from torchrl.envs import ExplorationType

from rlkit_plugins import runs
from rlkit_plugins import transforms as T
from rlkit_plugins.collectors import RolloutCollector, expand_batch
from rlkit_plugins.envs import FastVmasEnv
from rlkit_plugins.objectives import GAE, FusedA2CLoss, FusedPPOLoss
from rlkit_plugins.recipes import a2c, multi_agent_dqn
from rlkit_plugins.recipes.ppo import train
from rlkit_plugins.training import A2CConfig, DQNConfig, PPOConfig
from tests.collectors.test_rollout import CHAINS, serial_env
from tests.counting import ACTION_SPACES, assert_same_batch, counting_env, roll, small_model
from tests.envs.test_vmas import assert_steps_like_vmas
from tests.objectives.test_dqn import assert_learns_like_eager
from tests.objectives.test_ppo import BOX, off_policy_batch
from tests.scenarios import Hooked
from tests.training.test_learner import assert_follows_eager, learner_for

pytestmark = pytest.mark.cuda


@pytest.fixture(params=["host", "graph"])
def acting(request, monkeypatch):
    """A small policy acts on the host, unless none counts as small."""
    if request.param == "graph":
        monkeypatch.setattr("rlkit_plugins.host_arrays.LARGEST_PRODUCT", 0)


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize(
    ("kind", "action_space"),
    [(FusedPPOLoss, None), (FusedPPOLoss, BOX), (FusedA2CLoss, ACTION_SPACES[3])],
)
def test_graphed_steps_follow_schedules_and_reloads_like_eager_ones(compile, kind, action_space):
    assert_follows_eager(kind, action_space, "cuda", compile=compile, cuda_graph=True)


def test_an_epoch_never_waits_for_the_gpu():
    model, batch = off_policy_batch()
    learner, batch = learner_for(model.cuda()), batch.cuda()
    torch.cuda.set_sync_debug_mode("error")
    try:
        for minibatch in learner.minibatches(batch, 16):
            learner.step(minibatch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert learner.read_stats()["grad_norm"] > 0


@pytest.mark.parametrize("base", [lambda: counting_env(*CHAINS["mixed"]()), serial_env])
def test_graphed_acting_and_advantages_equal_the_cpus_and_stay_unchanged(base, acting):
    def collect(model):
        collector = RolloutCollector(
            base(),
            model.policy,
            frames_per_batch=21,
            total_frames=63,
            compact=True,
            cuda_graph=True,
            exploration_type=ExplorationType.DETERMINISTIC,
        )
        advantage = GAE(gamma=0.9, lmbda=0.9, value_network=model.critic)
        return [expand_batch(advantage(batch)) for batch in list(collector)]

    model = small_model(counting_env())
    for batch, expected in zip(collect(copy.deepcopy(model).cuda()), collect(model), strict=True):
        assert batch["observation"].is_cuda
        assert_same_batch(batch.cpu(), expected)


def test_each_replay_draws_fresh_noise_and_uses_the_newest_weights(acting):
    env = counting_env(action_space=BOX)
    model = small_model(env).cuda()
    collector = RolloutCollector(env, model.policy, frames_per_batch=30, cuda_graph=True)
    collector.rollout()
    for parameter in model.parameters():
        parameter.data.zero_()
    batch = collector.rollout()
    assert len(batch["action"].unique()) == 60
    assert not batch["state_value"].any()


def test_envs_and_transforms_follow_a_move_to_the_gpu():
    env = counting_env(*CHAINS["ours"]())
    roll(env, 3)
    batch = next(iter(Collector(env, frames_per_batch=21, device="cuda")))
    assert batch["stack"].is_cuda and all(buffer.is_cuda for buffer in env.transform.buffers())


def test_crop_resize_is_within_two_levels_of_the_cpus():
    images = torch.randint(256, (4, 210, 160, 3), dtype=torch.uint8)
    transform = T.CropResize(84, grayscale=True)
    assert (transform(images.cuda()).cpu().int() - transform(images).int()).abs().max() <= 2


@pytest.mark.parametrize(
    ("env_id", "steps", "floor"), [("CartPole-v1", 80_000, 200), ("ALE/Pong-v5", 4096, -21)]
)
def test_the_recipe_trains_on_the_gpu_and_its_checkpoint_opens_on_the_cpu(
    tmp_path, env_id, steps, floor
):
    config = PPOConfig(total_steps=steps, device="cuda", run_dir=str(tmp_path / "gpu"))
    config.env.id, config.eval.every = env_id, 0
    assert train(config)["eval_return"] >= floor
    config.device, config.total_steps, config.lr = "cpu", 1, 0.0
    config.init_from, config.run_dir = config.run_dir, str(tmp_path / "cpu")
    assert train(config)["eval_return"] >= floor


@pytest.mark.parametrize("action", ["multi_discrete", "box"])
def test_a2c_learns_from_images_and_vectors_on_the_gpu(tmp_path, action):
    config = A2CConfig(
        total_steps=16_000, lr=2e-3, optimizer="adam", device="cuda", run_dir=str(tmp_path)
    )
    config.env.id, config.eval.every = "tests.users_code:Target-v0", 0
    config.env.options = {"observation": "mixed", "action": action}
    config.env.image_size, config.network.convolutions = [12, 12], [[4, 3, 2]]
    config.network.hidden = [32]
    assert a2c.train(config)["eval_return"] > -1


def test_a_slow_copy_collects_whole_episodes_for_ppo_with_no_critic_on_the_gpu(tmp_path, acting):
    config = PPOConfig(total_steps=60_000, device="cuda", run_dir=str(tmp_path))
    config.env.id, config.eval.every, config.eval.gif_steps = "CartPole-v1", 0, 0
    config.critic, config.episodes_per_batch, config.acting_rate = False, 8, 0.5
    assert train(config)["eval_return"] >= 100


@pytest.mark.parametrize(
    ("scenario", "compile"),
    [
        ("simple_tag", False),
        ("simple_world_comm", False),
        ("navigation", False),
        (Hooked, False),
        (Hooked, True),
    ],
)
def test_graphed_physics_steps_like_vmas(scenario, compile):
    assert (
        assert_steps_like_vmas(scenario, device="cuda", compile_physics=compile).physics == "fast"
    )


def test_the_physics_never_waits_for_the_gpu_and_a_seed_repeats_there():
    envs = [FastVmasEnv("simple_tag", 8, seed=1, device="cuda") for _ in range(2)]
    still = envs[0].full_action_spec.zero()
    assert_same_batch(*(env.rollout(6, lambda td: td.update(still)) for env in envs))
    torch.cuda.set_sync_debug_mode("error")
    try:
        envs[0]._fast.step()
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("compile", [False, True])
def test_graphed_q_learning_follows_its_targets_like_eager(compile):
    env = FastVmasEnv("simple_tag", 3, shape_adversary_rew=True)
    assert_learns_like_eager(env, "cuda", compile=compile, cuda_graph=True)


@pytest.mark.parametrize("options", [{}, {"mixer": "qmix", "prioritized": True}])
def test_masked_agents_learn_a_race_on_the_gpu(tmp_path, options):
    config = DQNConfig(
        total_steps=16_000, random_steps=1000, target_every=600, device="cuda", **options
    )
    config.env.id, config.env.num_envs = "vmas/tests.scenarios:Race", 32
    config.env.options, config.eval.every, config.run_dir = {"max_steps": 10}, 0, str(tmp_path)
    assert multi_agent_dqn.train(config)["eval_return"] > 1.5
    assert (tmp_path / "policy.gif").exists()


def test_a_vmas_env_on_the_host_serves_a_stock_collector_on_the_gpu():
    env = FastVmasEnv("simple_tag", 2, max_steps=3)
    batch = next(iter(Collector(env, frames_per_batch=8, device="cuda")))
    assert batch["next", "agent", "reward"].is_cuda and batch["next", "truncated"].sum() == 2


@pytest.mark.parametrize("kind", ["lockstep", "workers", "dqn"])
def test_a_run_resumes_on_the_gpu_and_then_goes_on_and_exports_on_the_cpu(
    tmp_path, kind, device="cuda"
):
    if kind == "dqn":
        config, recipe = DQNConfig(random_steps=0, prioritized=True), multi_agent_dqn.train
        config.env.id = "vmas/simple_tag"
    else:
        config, recipe = PPOConfig(), train
        config.env.id, config.workers.backend = (
            "Pendulum-v1",
            "process" if kind == "workers" else "none",
        )
    config.total_steps, config.rollout_length, config.env.num_envs = 256, 32, 2
    config.eval.every, config.eval.gif_steps, config.eval.final_episodes = 0, 0, 20
    config.device, config.run_dir = device, str(tmp_path)
    recipe(config)
    assert runs.resume(tmp_path, total_steps=512)["steps"] == 512
    assert runs.export(tmp_path).exists()
    assert runs.resume(tmp_path, total_steps=768, device="cpu")["steps"] == 768

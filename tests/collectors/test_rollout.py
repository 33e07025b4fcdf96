import pytest
import torch
from gymnasium import spaces
from tensordict import TensorDict
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn
from torchrl import envs
from torchrl.collectors import Collector
from torchrl.envs import ExplorationType
from torchrl.modules import MLP, GRUModule, ProbabilisticActor

from rlkit_plugins import transforms as T
from rlkit_plugins.collectors import RolloutCollector, expand_batch
from rlkit_plugins.collectors.acting import Actor
from rlkit_plugins.envs import make_env
from rlkit_plugins.modules import ActorCritic
from rlkit_plugins.objectives import FusedPPOLoss
from rlkit_plugins.tensor_level import leaves
from tests.counting import (
    ACTION_SPACES,
    Counting,
    CountingPixels,
    NoHostReads,
    assert_same_batch,
    constant_policy,
    counting_env,
    small_model,
)

GREEDY = ExplorationType.DETERMINISTIC
BOX = spaces.Box(-1, 1, (2,))


def assert_equals_stock(make, policy, route, steps=7):
    size = steps * make().batch_size.numel()
    settings = {"frames_per_batch": size, "total_frames": 3 * size, "exploration_type": GREEDY}
    ours, theirs = (
        RolloutCollector(make(), policy, **settings),
        Collector(make(), policy, **settings),
    )
    assert ours.route == route
    for collector in (ours, theirs):
        collector.env.reset()
        # The stock collector resets its env while it is set up, so wind both back.
        base = (
            collector.env.base_env
            if isinstance(collector.env, envs.TransformedEnv)
            else collector.env
        )
        for env in base._envs if isinstance(base, envs.SerialEnv) else [base]:
            for simulator in env.vector_env.envs if hasattr(env, "vector_env") else [env._env]:
                simulator.episode = -1
        for name, buffer in collector.env.named_buffers():
            if name.endswith(".count"):
                buffer.zero_()
        collector.set_seed(0)
        collector.reset()
    batches = list(zip(ours, theirs, strict=True))
    assert len(batches) == len(ours) == 3
    first_id = batches[0][1]["collector", "traj_ids"].min()
    for batch, expected in batches:
        expected["collector", "traj_ids"] -= first_id
        assert_same_batch(batch, expected)
        assert batch.names == expected.names
    assert any(batch["next", "done"].any() for batch, _ in batches)


def stack():
    return T.FrameStack(2, dim=-1, in_keys=["observation"], out_keys=["stack"])


class Doubled(T.ScaleReward):
    """A user's subclass, which changes only the ordinary route."""

    def _step(self, tensordict, next_tensordict):
        outcome = super()._step(tensordict, next_tensordict)
        return outcome.set("reward", 2 * outcome["reward"])


class OnOrdinaryRoute(envs.Transform):
    enable_inv_on_reset = True


CHAINS = {
    "none": list,
    "ours": lambda: [stack(), T.NormalizeObservation(), T.ScaleReward(2), T.NormalizeReward(0.9)],
    "mixed": lambda: [
        envs.RewardSum(),
        stack(),
        envs.StepCounter(4),
        T.NormalizeReward(0.9),
        envs.InitTracker(),
    ],
    "stock": lambda: [envs.CatFrames(2, -1, ["observation"], ["stack"]), envs.RewardScaling(1, 2)],
    "subclass": lambda: [Doubled()],
}


def stock_env(length=3, truncates=False):
    return envs.GymWrapper(Counting(length, truncates), categorical_action_encoding=True)


def serial_env():
    return envs.SerialEnv(
        3, [lambda: stock_env(2), lambda: stock_env(3, True), lambda: stock_env(5)]
    )


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize(
    ("base", "route"), [(counting_env, "tensor"), (serial_env, "ordinary"), (stock_env, "ordinary")]
)
def test_batches_equal_the_stock_collectors(chain, base, route):
    make = lambda: envs.TransformedEnv(base(), envs.Compose(*CHAINS[chain]()))  # noqa: E731
    assert_equals_stock(make, small_model(counting_env()).policy, route)


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("view", ["actor", "policy"])
def test_gaussian_policies_and_inverse_transforms_equal_stock(shared, view):
    def make():
        halve = envs.ObservationNorm(0.0, 2.0, in_keys=[], in_keys_inv=["action"])
        return counting_env(halve, action_space=BOX)

    assert_equals_stock(make, getattr(small_model(make(), shared), view), "tensor")


@pytest.mark.parametrize("action_space", [None, BOX])
@pytest.mark.parametrize(
    ("trunk", "on_arrays"),
    [
        (lambda: nn.Sequential(nn.Linear(3, 16), nn.ReLU(), nn.Identity()), True),
        (lambda: MLP(3, 16, num_cells=[8, 8]), True),
        (lambda: MLP(3, 16, num_cells=[512, 512]), True),
        (lambda: nn.Sequential(nn.Linear(3, 16), nn.GELU()), False),
        (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(3, 16)), False),
    ],
)
def test_known_networks_act_on_arrays_the_rest_in_torch_and_both_equal_stock(
    action_space, trunk, on_arrays
):
    make = lambda: counting_env(action_space=action_space)  # noqa: E731
    policy = ActorCritic(trunk(), 16, make().action_spec_unbatched).policy
    assert Actor(policy, make(), GREEDY, 1, False).on_arrays == on_arrays
    assert_equals_stock(make, policy, "tensor")


def test_a_hook_added_between_batches_is_called():
    model, calls = small_model(counting_env()), []
    collector = RolloutCollector(counting_env(), model.policy, frames_per_batch=6)
    first = collector.rollout()
    handle = model.trunk.register_forward_hook(lambda *_: calls.append(1))
    second = collector.rollout()
    handle.remove()
    third = collector.rollout()
    assert len(calls) == 2
    assert [b["observation"][2, :, 1].tolist() for b in (first, second, third)] == [
        [0, 1],
        [2, 3],
        [4, 0],
    ]


def test_pixels_one_env_and_a_real_env_equal_stock():
    pixels = lambda: counting_env(T.CropResize(6), T.FrameStack(3), kind=CountingPixels)  # noqa: E731
    assert_equals_stock(pixels, constant_policy("pixels"), "tensor")
    assert_equals_stock(lambda: counting_env(lengths=(3,)), constant_policy(), "tensor")
    cartpole = lambda: make_env("CartPole-v1", 4, max_episode_steps=10)  # noqa: E731
    assert_equals_stock(cartpole, small_model(cartpole()).policy, "tensor")


def test_a_plain_function_and_an_unknown_distribution_equal_stock():
    function = lambda td: td.set("action", td["observation"][:, 1].long() % 3)  # noqa: E731
    assert_equals_stock(counting_env, function, "tensor")
    probabilities = TensorDictModule(
        nn.Sequential(nn.Linear(3, 3), nn.Softmax(-1)), ["observation"], ["probs"]
    )
    actor = ProbabilisticActor(
        probabilities,
        ["probs"],
        distribution_class=torch.distributions.Categorical,
        return_log_prob=True,
    )
    assert_equals_stock(counting_env, actor, "tensor")


def test_a_recurrent_policy_equals_stock():
    gru = GRUModule(3, 4, in_key="observation", out_key="memory")
    policy = TensorDictSequential(
        gru, TensorDictModule(lambda x: x[..., :3].argmax(-1), ["memory"], ["action"])
    )
    make = lambda: counting_env(envs.InitTracker(), gru.make_tensordict_primer())  # noqa: E731
    assert_equals_stock(make, policy, "ordinary")


@pytest.mark.parametrize("base", [counting_env, serial_env])
def test_later_steps_never_change_a_batch(base):
    env = envs.TransformedEnv(base(), envs.Compose(*CHAINS["ours"]()))
    collector = RolloutCollector(env, small_model(env).policy, frames_per_batch=6, total_frames=30)
    for batch, snapshot in [(batch, batch.clone()) for batch in collector]:
        assert (batch == snapshot).all()


@pytest.mark.parametrize("base", [counting_env, serial_env])
def test_changing_a_batch_does_not_change_later_ones(base):
    def second_batch(spoil):
        env = envs.TransformedEnv(base(), stack())
        collector = RolloutCollector(env, constant_policy(), frames_per_batch=3)
        spoil(collector.rollout())
        return collector.rollout()

    assert_same_batch(second_batch(TensorDict.zero_), second_batch(id))


@pytest.mark.parametrize("base", [counting_env, serial_env])
def test_a_compact_batch_expands_to_the_full_one(base):
    compact, full = (
        RolloutCollector(base(), constant_policy(), frames_per_batch=21, compact=flag).rollout()
        for flag in (True, False)
    )
    assert ("next", "observation") not in compact
    assert_same_batch(expand_batch(compact), full)
    with pytest.raises(ValueError, match="sliced or reshaped"):
        expand_batch(compact[:2])
    with pytest.raises(ValueError, match="sliced or reshaped"):
        expand_batch(compact[torch.tensor([2, 0, 1])])


@pytest.mark.parametrize("action_space", [None, BOX])
@pytest.mark.parametrize("ordinary", [False, True])
def test_sampled_actions_vary_and_the_first_ppo_ratio_is_one(action_space, ordinary):
    extra = [OnOrdinaryRoute()] if ordinary else []
    env = counting_env(*extra, lengths=(1, 1), action_space=action_space)
    model = small_model(env)
    collector = RolloutCollector(env, model.policy, frames_per_batch=60)
    assert collector.route == ("ordinary" if ordinary else "tensor")
    batch, later = collector.rollout(), collector.rollout()
    assert len(batch["action"].unique()) > 1 and not torch.equal(batch["action"], later["action"])
    expected = model.actor.get_dist(batch.copy()).log_prob(batch["action"])
    torch.testing.assert_close(batch["action_log_prob"], expected)
    assert action_space is None or batch["action"].abs().max() > 1


@pytest.mark.parametrize("base", [counting_env, serial_env])
@pytest.mark.parametrize("inside", [False, True])
def test_a_transform_used_as_a_layer_leaves_the_stored_observation_and_the_ratio_at_one(
    base, inside
):
    layer, linear = T.FrameDiff(3, dim=-1, in_keys=["observation"]), nn.Linear(3, 3)
    if inside:
        network = TensorDictModule(nn.Sequential(layer, linear), ["observation"], ["logits"])
    else:
        network = TensorDictSequential(layer, TensorDictModule(linear, ["observation"], ["logits"]))
    actor = ProbabilisticActor(
        network,
        ["logits"],
        distribution_class=torch.distributions.Categorical,
        return_log_prob=True,
    )
    batch = RolloutCollector(base(), actor, frames_per_batch=12).rollout()
    assert batch["observation"][2, :, 1].tolist() == [0, 1, 2, 3]
    output = FusedPPOLoss(actor)(batch.set("advantage", torch.ones(3, 4, 1)))
    assert (output["max_ratio"].item(), output["mean_ratio"].item()) == pytest.approx((1, 1))


@pytest.mark.parametrize("base", [counting_env, serial_env])
@pytest.mark.parametrize("how", ["in place", "module", "tensordict"])
def test_the_next_batch_uses_new_weights(base, how):
    model, zeroed = small_model(counting_env()), small_model(counting_env())
    collector = RolloutCollector(base(), model.policy, frames_per_batch=6)
    assert collector.rollout()["state_value"].any()
    for parameter in (model if how == "in place" else zeroed).parameters():
        parameter.data.zero_()
    weights = {"module": zeroed.policy, "tensordict": TensorDict.from_module(zeroed.policy)}
    collector.update_policy_weights_(weights.get(how))
    batch = collector.rollout()
    assert not batch["state_value"].any()
    torch.testing.assert_close(batch["action_log_prob"].exp(), torch.full((3, 2), 1 / 3))


def test_acting_reads_nothing_back_to_the_host():
    env = counting_env()
    model = small_model(env)
    model.trunk[1] = nn.GELU()  # Keeps the policy in torch, as on a GPU.
    actor = Actor(model.policy, env, ExplorationType.RANDOM, 4, False)
    data = leaves(env.reset())
    with NoHostReads():
        assert actor(data)["action"].shape == (3,)


def test_state_restores_counters_and_statistics():
    def make():
        env = counting_env(T.NormalizeObservation())
        return RolloutCollector(env, small_model(env).policy, frames_per_batch=6, total_frames=18)

    first, second = make(), make()
    first.rollout()
    second.load_state_dict(first.state_dict())
    torch.testing.assert_close(second.state_dict(), first.state_dict())
    assert len(list(second)) == 2


def test_the_callers_thread_count_is_restored():
    torch.set_num_threads(2)
    batch = RolloutCollector(counting_env(), frames_per_batch=3, num_threads=1).rollout()
    assert (batch.shape, torch.get_num_threads()) == ((3, 1), 2)


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="multiple of the number of envs, 3"):
        RolloutCollector(counting_env(), frames_per_batch=4)
    with pytest.raises(ValueError, match="Wrap it"):
        RolloutCollector(counting_env(), nn.Linear(3, 1), frames_per_batch=3)
    with pytest.raises(ValueError, match="reads 'pixels'"):
        RolloutCollector(counting_env(), constant_policy("pixels"), frames_per_batch=3).rollout()


@pytest.mark.parametrize(("action_space", "outputs"), [(BOX, 1), (None, 3)])
def test_an_action_of_the_wrong_shape_is_not_broadcast(action_space, outputs):
    policy = TensorDictModule(nn.Linear(3, outputs), ["observation"], ["action"])
    with pytest.raises(ValueError, match="but the env takes"):
        RolloutCollector(
            counting_env(action_space=action_space), policy, frames_per_batch=3
        ).rollout()


def test_a_fraction_is_not_taken_for_a_discrete_action():
    policy = TensorDictModule(lambda x: x[:, 0] + 1.7, ["observation"], ["action"])
    with pytest.raises(ValueError, match=r"float32 .* takes \[3\] integers"):
        RolloutCollector(counting_env(), policy, frames_per_batch=3).rollout()


@pytest.mark.parametrize("key", ["loc", "scale", "hidden"])
def test_an_observation_named_like_a_policys_own_key_is_stored_as_it_is(key):
    env = counting_env(envs.RenameTransform(["observation"], [key]), action_space=BOX)
    model = ActorCritic(nn.Linear(3, 4), 4, env.action_spec_unbatched, in_keys=[key])
    batch = RolloutCollector(env, model.policy, frames_per_batch=12).rollout()
    assert batch[key][2, :, 1].tolist() == [0, 1, 2, 3]
    output = FusedPPOLoss(model.actor)(batch.set("advantage", torch.ones(3, 4, 1)))
    assert output["max_ratio"].item() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("action_space", ACTION_SPACES, ids=str)
@pytest.mark.parametrize("view", ["actor", "policy"])
def test_every_action_space_equals_stock_and_is_sampled_in_full(action_space, view):
    make = lambda: counting_env(action_space=action_space)  # noqa: E731
    model = small_model(make())
    assert_equals_stock(make, getattr(model, view), "tensor")
    for parameter in model.action_head.parameters():
        parameter.data.zero_()
    batch = RolloutCollector(make(), model.policy, frames_per_batch=300).rollout()
    distribution = model.actor.get_dist(batch.copy())
    torch.testing.assert_close(batch["action_log_prob"], distribution.log_prob(batch["action"]))
    if isinstance(action_space, spaces.MultiDiscrete):
        assert batch["action"].amax((0, 1)).tolist() == [1, 4, 2]
        assert batch["action_log_prob"].exp().unique().item() == pytest.approx(1 / 30)


def test_postproc_is_applied_to_each_batch_as_in_the_stock_collector():
    def doubled(batch):
        return batch.set(("next", "reward"), 2 * batch["next", "reward"])

    settings = {"frames_per_batch": 4, "total_frames": 8, "postproc": doubled}
    ours, theirs = (
        [x["next", "reward"].sum() for x in kind(counting_env(lengths=(2, 3)), **settings)]
        for kind in (RolloutCollector, Collector)
    )
    assert ours == theirs == [8, 8]

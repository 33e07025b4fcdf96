"""Users' own spaces, wrappers, transforms and trunks."""

import json

import numpy as np
import pytest

from tests.recipes.folders import COUNTING, TINY, column, config, stored, summary
from tests.users_code import ACTIONS, OBSERVATIONS

TARGET = "env.id=tests.users_code:Target-v0"
SMALL_IMAGES = ["env.image_size=[12,12]", "network.convolutions=[[4,3,2]]", "network.hidden=[8]"]


@pytest.mark.parametrize("action", ACTIONS)
def test_the_best_action_of_each_space_is_learned_and_successes_are_logged(rlkit, action):
    run = rlkit(
        TARGET,
        f"env.options.action={action}",
        *TINY,
        "total_steps=6400",
        "lr=0.01",
        "eval.every=0",
        "env.num_envs=8",
        "epochs=6",
    )
    assert summary(run)["eval_success_rate"] == 1
    rates = column(run, "success_rate")
    assert rates[0] < 0.5 and rates[-1] > rates[0]


@pytest.mark.parametrize("observation", OBSERVATIONS)
@pytest.mark.parametrize("command", ["ppo", "a2c"])
def test_each_observation_space_trains(rlkit, observation, command):
    tiny = [x for x in TINY if "epochs" not in x]
    run = rlkit(
        TARGET, f"env.options.observation={observation}", *tiny, *SMALL_IMAGES, command=command
    )
    images = {
        "grey": ["observation"],
        "float_image": ["observation"],
        "two_cameras": ["observation"],
        "mixed": ["camera", "depth"],
    }
    assert config(run)["env"]["images"] == images.get(observation, [])
    assert column(run, "grad_norm")[-1] > 0
    if observation == "mixed":
        inputs = {"camera", "depth", "state.gear", "state.joints", "step_count"}
        assert set(config(run)["network"]["inputs"]) == inputs
        scales = [stored(run, "model")[f"trunk.branches.{i}.mixing"][0, 0] for i in (0, 1)]
        assert scales == pytest.approx([1 / 255, 1])
        assert stored(run, "transforms")["transforms.4.moments.0.mean"].shape == (2, 3)


def test_a_checkpoint_from_before_env_images_keeps_its_network(rlkit):
    task = [TARGET, "env.options.observation=grey", *TINY, "network.hidden=[8]"]
    first = rlkit(
        *task, "env.images=[]", "env.integers=bytes", "eval.final_episodes=20", run_dir="first"
    )
    manifest = max(first.glob("checkpoints/*/manifest.json"))
    saved = json.loads(manifest.read_text())
    old = saved["metadata"]["config"]
    del old["env"]["images"], old["eval"]["actions"]
    saved["metadata"]["format_version"] = 1
    manifest.write_text(json.dumps(saved))
    np.testing.assert_equal(
        stored(rlkit(*task, "init_from=first", "lr=0"), "model"), stored(first, "model")
    )


def test_an_env_that_reports_no_success_has_no_rate(rlkit):
    run = rlkit(COUNTING, *TINY)
    assert column(run, "success_rate") == [] and summary(run)["eval_success_rate"] is None


def test_wrappers_apply_in_order_in_training_and_evaluation(rlkit):
    wrappers = (
        "env.wrappers=[{_target_:tests.users_code.Bonus,amount:4},"
        "{_target_:gymnasium.wrappers.ClipReward,max_reward:2.5},"
        "gymnasium.wrappers.TimeAwareObservation]"
    )
    run = rlkit(COUNTING, *TINY, wrappers, "env.options.max_episode_steps=9")
    assert {*column(run, "episode_return"), summary(run)["eval_return"]} == {7.5}
    assert stored(run, "model")["trunk.0.weight"].shape == (64, 4)


def test_stock_transforms_apply_but_scores_stay_raw_and_counters_stay_unseen(rlkit):
    transforms = (
        "env.transforms=[{_target_:torchrl.envs.RewardScaling,loc:0,scale:100},"
        "{_target_:torchrl.envs.StepCounter,max_steps:2},torchrl.envs.RewardSum,"
        "{_target_:torchrl.envs.CatFrames,N:2,dim:-1,in_keys:[observation]}]"
    )
    task = [COUNTING, *TINY, transforms, "env.normalize_reward=false"]
    run = rlkit(*task)
    assert {*column(run, "episode_return"), summary(run)["eval_return"]} == {2}
    assert column(run, "loss_critic")[0] > 1000
    assert stored(run, "model")["trunk.0.weight"].shape == (64, 6)
    wider = rlkit(*task, "init_from=run", "env.num_envs=4", run_dir="wider")
    assert summary(wider)["eval_return"] == 2
    seen = rlkit(*task, "network.inputs=[observation,step_count]", run_dir="seen")
    assert stored(seen, "model")["trunk.mlp.0.weight"].shape == (64, 7)


def test_a_stock_normalisers_statistics_are_saved_loaded_and_left_alone_by_evaluation(rlkit):
    arguments = "in_keys:[observation]"
    normalizer = f"env.transforms=[{{_target_:torchrl.envs.VecNormV2,{arguments}}}]"
    task = [
        "env.id=Pendulum-v1",
        "env.options.max_episode_steps=40",
        *TINY,
        normalizer,
        "env.normalize_observation=false",
    ]
    evaluated, alone = rlkit(*task), rlkit(*task, "eval.every=0", run_dir="alone")
    np.testing.assert_equal(stored(evaluated, "transforms"), stored(alone, "transforms"))
    (name,) = (name for name in stored(alone, "transforms") if "extra_state/count" in name)
    onward = rlkit(*task, "init_from=alone", run_dir="onward")
    assert stored(onward, "transforms")[name] >= 2 * stored(alone, "transforms")[name] - 4 > 400


@pytest.mark.parametrize(
    ("observation", "argument", "inputs"),
    [
        (
            "box",
            "env.wrappers=[{_target_:gymnasium.wrappers.ReshapeObservation,shape:[6]}]",
            ["observation"],
        ),
        (
            "box",
            "env.transforms=[{_target_:torchrl.envs.ActionDiscretizer,num_intervals:3}]",
            ["observation"],
        ),
        (
            "mixed",
            "env.transforms=[{_target_:torchrl.envs.ExcludeTransform,_args_:[camera,depth,[state,gear]]},"
            "{_target_:torchrl.envs.ClipTransform,in_keys:[[state,joints]],high:0.5}]",
            ["state.joints", "step_count"],
        ),
        ("odd_names", "gamma=0.9", ["observation_is_init", "observation_x"]),
    ],
)
def test_tuples_nested_keys_positional_arguments_and_odd_names_get_through(
    rlkit, observation, argument, inputs
):
    task = [TARGET, f"env.options.observation={observation}", "env.options.action=vector", *TINY]
    assert sorted(config(rlkit(*task, argument))["network"]["inputs"]) == inputs


def test_many_channels_may_come_last_and_a_wrappers_stack_is_not_taken_for_colours(rlkit):
    run = rlkit(TARGET, "env.options.observation=two_cameras", *TINY, *SMALL_IMAGES, run_dir="two")
    assert stored(run, "model")["trunk.mixing"].shape == (24, 24)
    stack = "env.wrappers=[{_target_:gymnasium.wrappers.FrameStackObservation,stack_size:3}]"
    with pytest.raises(SystemExit, match=r"Use env\.frames"):
        rlkit(TARGET, "env.options.observation=grey", *TINY, stack)
    assert summary(rlkit(COUNTING, *TINY, stack))["eval_return"] == 3


def test_stock_pixel_transforms_feed_the_convolutions(rlkit):
    pixels = ["env.id=tests.counting:CountingPixels-v0", "env.images=[pixels]", *SMALL_IMAGES]
    run = rlkit(*pixels, *TINY, "env.transforms=[torchrl.envs.ToTensorImage]")
    assert stored(run, "model")["trunk.mixing"][0, 0] == pytest.approx(1)


@pytest.mark.parametrize(
    ("trunk", "name", "shape"),
    [
        (["network.trunk={_target_:tests.users_code.Trunk,width:5}"], "trunk.layer.weight", (5, 3)),
        (
            ["network.trunk._target_=torch.nn.LazyLinear", "network.trunk.out_features=6"],
            "critic_trunk.weight",
            (6, 3),
        ),
        (
            [
                "network.trunk={_target_:torchrl.modules.MLP,out_features:7,num_cells:[],activation_class:{_target_:torch.nn.ReLU,_partial_:true}}"
            ],
            "value_head.weight",
            (1, 7),
        ),
    ],
)
def test_a_users_trunk_is_trained(rlkit, trunk, name, shape):
    before = stored(rlkit(COUNTING, *TINY, *trunk, "lr=0", run_dir="before"), "model")[name]
    after = stored(rlkit(COUNTING, *TINY, *trunk), "model")[name]
    assert after.shape == shape and not np.array_equal(before, after)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("network.trunk=tests.users_code.AcrossRows", "cannot train a recurrent"),
        ("network.trunk=tests.users_code.Remembering", "cannot train a recurrent"),
        ("network.trunk={_target_:torch.nn.GRUCell,input_size:3,hidden_size:4}", "is recurrent"),
        (
            "network.trunk={_target_:torchrl.modules.LSTMModule,input_size:3,hidden_size:4,in_key:observation,out_key:x}",
            "is recurrent",
        ),
        ("network.trunk=tests.users_code.Trunk", "missing a required argument: 'width'"),
        ("network.trunk=tests.users_code.Trnk", "cannot import tests.users_code.Trnk"),
        ("network.inputs=[obs]", r"no 'obs'. It gives .*'observation'"),
        ("env.wrappers=[{amount:1}]", "must be module.Name"),
        ("env.wrappers=[torchrl.envs.StepCounter]", "not a gymnasium wrapper"),
        ("env.transforms=[torch.nn.Identity]", "not a TorchRL Transform"),
        ("env.wrappers=[gymnasium.wrappers.NormalizeObservation]", "env.normalize_observation"),
        ("env.transforms=[torchrl.envs.FrameSkipTransform]", "Use env.action_repeat"),
        (
            "env.transforms=[{_target_:torchrl.envs.VecNormV2,in_keys:[observation],reduce_batch_dims:false}]",
            "Leave out",
        ),
        ("critic=false", "Set episodes_per_batch"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(rlkit, tmp_path, argument, message):
    with pytest.raises(SystemExit, match=message):
        rlkit(COUNTING, *TINY, argument)
    assert not list(tmp_path.iterdir())

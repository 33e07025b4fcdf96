from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from torchrl.envs import VmasEnv

from rlkit_plugins.collectors import RolloutCollector
from rlkit_plugins.tracing import Trace
from rlkit_plugins.training import DQNConfig, Team, build_multi_agent_env, build_q_model, prepare
from rlkit_plugins.training.checkpoints import load_checkpoint
from tests.recipes.folders import column, config, stored, summary

TINY = [
    "total_steps=160",
    "env.num_envs=4",
    "env.options.max_steps=10",
    "random_steps=80",
    "minibatch_size=8",
    "updates=2",
    "log_steps=1",
    "eval.every=80",
    "eval.episodes=4",
    "eval.final_episodes=20",
    "eval.gif_steps=0",
    "device=cpu",
]


@pytest.fixture
def dqn(rlkit):
    return partial(rlkit, command="multi-agent-dqn")


def row(run, **players):
    (found,) = (x for x in summary(run)["eval_table"] if x["players"] == players)
    return found


def test_tag_is_learned_fills_its_folder_and_scores_the_same_in_stock_vmas(dqn, capsys):
    run = dqn("total_steps=300000", "eval.every=200000", "eval.final_episodes=256", "device=cpu")
    printed = capsys.readouterr().out
    assert (
        "Group adversary: adversary_0, adversary_1, adversary_2" in printed and "catches" in printed
    )
    assert row(run, adversary="random", agent="random")["catches"] == pytest.approx(1, abs=0.3)
    assert row(run, adversary="scripted", agent="random")["catches"] == pytest.approx(105, abs=10)
    assert row(run, adversary="scripted", agent="learned")["catches"] < 70
    chasing = row(run, adversary="learned", agent="random")
    assert chasing["catches"] > 30
    assert summary(run)["eval_return"] == row(run, adversary="learned", agent="learned")["returns"]
    assert len(column(run, "eval_vs_random/agent")) == 1
    assert Image.open(run / "policy.gif").n_frames > 50 and (run / "curves.png").exists()

    settings = DQNConfig(
        device="cpu", **{k: config(run)[k] for k in ("hidden", "mixer", "per_group")}
    )
    settings.env.id = "vmas/simple_tag"
    model = build_q_model(settings := prepare(settings), build_multi_agent_env(settings))
    load_checkpoint(run, model=model)
    for group, epsilon in (("adversary", 0), ("agent", 1)):
        model.groups[group].exploration.epsilon.fill_(epsilon)
    stock = VmasEnv("simple_tag", num_envs=256, continuous_actions=False, seed=0)
    rewards = RolloutCollector(stock, model.policy, frames_per_batch=25_600).rollout()[
        "next", "adversary", "reward"
    ]
    gap = rewards.sum(1).mean() - chasing["returns"]["adversary"]
    assert abs(gap) < 4 * 2**0.5 * chasing["standard_errors"]["adversary"]


@pytest.mark.parametrize(
    "options", [[], ["mixer=vdn", "prioritized=true"], ["mixer=qmix", "shared=false"]]
)
def test_masked_agents_learn_a_race_without_an_illegal_action(dqn, options):
    sizes = [
        "total_steps=16000",
        "env.num_envs=32",
        "random_steps=1000",
        "target_every=600",
        "minibatch_size=64",
    ]
    run = dqn(
        "env.id=vmas/tests.scenarios:Race", *TINY, *sizes, "updates=10", "eval.every=0", *options
    )
    # Both running flat out for as long as they are active earn 1.72 each, on average.
    assert summary(run)["eval_return"] > 1.5
    assert abs(row(run, runner="random")["returns"]["runner"]) < 0.5


@pytest.mark.parametrize(
    "arguments",
    [
        ["preset=tag_classic"],
        ["preset=spread", "mixer=qmix", "env.frames=3"],
        ["env.id=vmas/simple_speaker_listener", "target_rate=0.1", "target_every=1"],
        ["env.id=vmas/tests.scenarios:Hooked", "replay_size=16"],
        ["env.id=vmas/balance"],
    ],
)
def test_presets_and_bare_scenarios_train_after_their_warm_up(dqn, arguments, caplog):
    run = dqn(*arguments, *TINY, "rollout_length=10")
    (group, *others) = config(run)["env"]["options"]["groups"]
    suffix = f"/{group}" if others else ""
    assert len(column(run, f"loss{suffix}")) == 3
    assert column(run, f"epsilon{suffix}")[:2] == [1, 1]
    assert isinstance(summary(run)["eval_return"], dict if others else float)
    assert caplog.text.count("slower physics") == ("env.id=vmas/balance" in arguments)


@pytest.mark.parametrize("options", [[], ["mixer=qmix", "prioritized=true", "shared=false"]])
def test_tracing_changes_only_the_rounding_of_a_run(dqn, monkeypatch, options):
    settings = ["env.id=vmas/tests.scenarios:Race", *TINY, "updates=6", "target_every=40", *options]
    traces, record = [], Trace._record
    monkeypatch.setattr(Trace, "_record", lambda *x: traces.append(1) or record(*x))
    traced = dqn(*settings, run_dir="traced")
    monkeypatch.setattr("rlkit_plugins.training.learner.is_traceable", lambda loss: False)
    eager = stored(dqn(*settings), "model")
    torch.testing.assert_close(stored(traced, "model"), eager, atol=2e-6, rtol=0)
    assert len(traces) == 1


def test_a_seed_repeats_a_run_and_scores_are_raw(dqn):
    runs = [
        dqn("preset=spread", *TINY, *extra, run_dir=f"run{index}")
        for index, extra in enumerate([[], ["eval.every=0"], ["seed=1"], ["env.reward_scale=7"]])
    ]
    losses = [column(run, "loss") for run in runs]
    assert losses[0] == losses[1] != losses[2] and losses[3][0] > losses[0][0]
    assert column(runs[3], "episode_return")[:2] == column(runs[0], "episode_return")[:2]


def test_each_group_follows_its_own_options(dqn):
    own = [
        "env.id=vmas/simple_tag",
        "per_group.agent.lr=0",
        "per_group.agent.epsilon_end=0.5",
        "per_group.adversary.mixer=qmix",
    ]
    start = dqn(*TINY, *own, "lr=0", run_dir="start")
    run = dqn(*TINY, *own, "init_from=start", "seed=1", "checkpoint_steps=80", "total_steps=80")
    before, after = stored(start, "model"), stored(run, "model")
    changed = {
        name.split(".")[1]
        for name in before
        if "weight" in name and (before[name] != after[name]).any()
    }
    assert changed == {"group_adversary"} and any("group_adversary.mixer" in name for name in after)
    assert (column(start, "epsilon/agent")[-1], column(start, "epsilon/adversary")[-1]) == (
        0.5,
        0.05,
    )
    targets = {
        k.removeprefix("targets.0."): x
        for k, x in stored(run, "team_agent").items()
        if "targets" in k
    }
    np.testing.assert_equal(targets, {k: before[f"members.group_agent.{k}"] for k in targets})


def test_weights_reach_their_own_group_whatever_the_order(dqn):
    task = ["preset=spread", *TINY, "lr=0"]
    first = dqn(*task, "env.options.groups={a:[agent_0],b:[agent_1,agent_2]}", run_dir="first")
    run = dqn(
        *task, "env.options.groups={b:[agent_1,agent_2],a:[agent_0]}", "init_from=first", "seed=1"
    )
    np.testing.assert_equal(stored(run, "model"), stored(first, "model"))
    with pytest.raises(SystemExit, match=r"has env\.options\.groups="):
        dqn(
            *task,
            "env.options.groups={a:[agent_1],b:[agent_0,agent_2]}",
            "init_from=first",
            run_dir="other",
        )


def test_a_side_of_several_groups_meets_random_opponents_together(dqn):
    table = summary(dqn("env.id=vmas/simple_world_comm", *TINY))["eval_table"]
    lineups = ["".join(player[0] for player in x["players"].values()) for x in table]
    assert lineups == ["lll", "llr", "rrl", "rrr"]


def team_and_batch(**options):
    settings = DQNConfig(device="cpu", compile=False, n_steps=1, **options)
    settings.env.id, settings.env.num_envs = "vmas/simple_tag", 3
    env = build_multi_agent_env(settings := prepare(settings))
    model = build_q_model(settings, env)
    return Team(settings, model, "adversary"), RolloutCollector(
        env, model.policy, frames_per_batch=12
    ).rollout()


def test_replay_by_agent_keeps_each_agents_own_transition_and_the_newest():
    team, batch = team_and_batch(replay_size=9, minibatch_size=4)
    batch["next", "terminated"][1, -1] = True
    team.remember(batch)
    kept, newest = team.replay.columns, batch[:, -1]
    for key in (
        ("adversary", "observation"),
        ("adversary", "action"),
        ("next", "adversary", "observation"),
    ):
        assert torch.equal(kept[key].squeeze(1), newest[key].flatten(0, 1))
    assert kept["next", "terminated"].flatten().tolist() == [False] * 3 + [True] * 3 + [False] * 3


def test_each_group_plays_at_random_in_its_own_share_of_the_envs():
    shares = {"adversary": {"random_share": 0.25}, "agent": {"random_share": 0.5}}
    settings = DQNConfig(
        device="cpu", compile=False, epsilon_start=0, random_steps=0, per_group=shares
    )
    settings.env.id, settings.env.num_envs = "vmas/simple_tag", 4
    env = build_multi_agent_env(settings := prepare(settings))
    model = build_q_model(settings, env)
    teams = [Team(settings, model, group) for group in shares]
    batch = RolloutCollector(env, model.policy, frames_per_batch=40).rollout()
    greedy = model.policy(batch.clone())
    strayed = [
        (batch[x.group, "action"] != greedy[x.group, "action"]).flatten(1).any(1) for x in teams
    ]
    assert [x.tolist() for x in strayed] == [
        [True, False, False, False],
        [False, True, True, False],
    ]


def test_targets_move_on_their_schedule_and_a_teams_state_loads():
    team, batch = team_and_batch(target_every=100)
    team.remember(batch)
    team.learn()

    def agree():
        return all(map(torch.equal, team.loss.online.parameters(), team.loss.targets.parameters()))

    team.update_targets(99)
    assert not agree()
    team.update_targets(111)
    assert agree()
    other, _ = team_and_batch(seed=1)
    other.load_state_dict(team.state_dict())
    torch.testing.assert_close(other.state_dict(), team.state_dict())


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("env.id=CartPole-v1", "must be a VMAS scenario"),
        ("per_group.prey.lr=1", "'prey' is not among"),
        ("per_group.agent.seed=1", "may set only"),
        ("per_group.agent.lr=fast", "does not fit"),
        ("per_group.agent.shared=maybe", "does not fit"),
        ("per_group.agent.mixer=sum", "must be one of"),
        ("per_group.agent.gamma=null", "cannot be null"),
        ("env.options.num_envs=3", "Use env.num_envs"),
        ("random_steps=161", "nothing would be learned"),
        ("replay_size=4", "less than minibatch_size"),
        ("env.options.actions=continuous", "one discrete action"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(dqn, tmp_path, argument, message):
    with pytest.raises(SystemExit, match=message):
        dqn(*TINY, argument)
    assert not list(tmp_path.iterdir())


def test_ppo_points_a_vmas_scenario_to_this_recipe(rlkit):
    with pytest.raises(SystemExit, match="rlkit multi-agent-dqn"):
        rlkit("env.id=vmas/simple_tag")


def test_learning_while_collecting_repeats(dqn):
    long = [*TINY, "total_steps=1600", "eval.every=0", "overlap=true"]
    first, second = (dqn(*long, run_dir=name) for name in ("first", "second"))
    assert config(first)["overlap"] and not config(dqn(*TINY))["overlap"]
    assert column(first, "loss/agent") == column(second, "loss/agent")
    assert len(set(column(first, "loss/agent"))) > 30


@pytest.mark.parametrize(
    ("options", "threads"),
    [([], 1), (["hidden=[512]"], 2), (["hidden=[512]", "overlap=true"], 1)],
)
def test_only_large_updates_get_more_threads(dqn, monkeypatch, options, threads):
    monkeypatch.setattr("rlkit_plugins.training.multi_agent.assembly.threads_on_offer", lambda: 2)
    assert config(dqn(*TINY, "minibatch_size=128", *options))["threads"] == threads

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tensordict import TensorDict

from rlkit_plugins.replay import NStepTransitions
from tests.counting import counting_env, roll


def test_three_steps_stop_at_an_episodes_end_with_its_flags_and_final_observation():
    result = NStepTransitions(0.5, 3)(roll(counting_env(lengths=(4, 2)), 7))
    assert result["next", "reward"].squeeze(-1).tolist() == [
        [1.75, 1.75, 1.5, 1, 1.75],
        [1.5, 1, 1.5, 1, 1.5],
    ]
    assert result["steps_to_next_obs"].tolist() == [[3, 3, 2, 1, 3], [2, 1, 2, 1, 2]]
    assert result["next", "observation"][0, :, :2].tolist() == [
        [0, 3],
        [0, 4],
        [0, 4],
        [0, 4],
        [1, 3],
    ]
    assert result["next", "terminated"].squeeze(-1).tolist() == [
        [False, True, True, True, False],
        [False] * 5,
    ]


@given(st.integers(2, 6), st.integers(1, 7))
def test_the_result_does_not_depend_on_how_batches_are_cut(steps, length):
    batch = roll(counting_env(), 14)
    batch["next", "reward"] = torch.randn(3, 14, 1)
    in_parts = NStepTransitions(0.9, steps)
    parts = [part for part in map(in_parts, batch.split(length, 1)) if part.shape[1]]
    assert (torch.cat(parts, 1) == NStepTransitions(0.9, steps)(batch)).all()


def test_an_agent_that_leaves_collects_nothing_of_its_successor_but_its_team_does():
    active = torch.tensor([[[True, True], [True, False], [True, True], [True, True]]])
    rewards = torch.tensor([1.0, 5.0]).expand(1, 3, 2).unsqueeze(-1)
    batch = TensorDict(
        g={"mask": active[:, :3]},
        next={"g": {"reward": rewards, "mask": active[:, 1:]}, "done": torch.zeros(1, 3, 1).bool()},
        batch_size=[1, 3],
    )
    outcome = NStepTransitions(1.0, 3)(batch)["next", "g"]
    assert {key: value.flatten().tolist() for key, value in outcome.items()} == {
        "reward": [3, 5],
        "mask": [True, False],
        "team_reward": [3 + 1 + 3] * 2,
        "team_mask": [True, True],
    }


def test_a_flat_batch_is_refused():
    with pytest.raises(ValueError, match=r"\[envs, time\]"):
        NStepTransitions(0.9, 2)(roll(counting_env(), 4).reshape(-1))

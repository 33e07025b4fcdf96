import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlkit_plugins.replay import RingBuffer
from tests.counting import NoHostReads


@given(st.integers(1, 9), st.lists(st.integers(1, 12), min_size=1, max_size=5), st.booleans())
def test_it_draws_the_newest_rows_whole_and_no_others(size, writes, prioritized):
    buffer, numbers = RingBuffer(size, prioritized), torch.arange(sum(writes))
    with NoHostReads():
        for part in numbers.split(writes):
            buffer.extend({"a": part, ("b", "c"): -part[:, None]})
        sample, _ = buffer.sample(300)
    assert sample["a"].unique().tolist() == numbers[-size:].tolist()
    assert torch.equal(sample["b", "c"], -sample["a"][:, None])


def test_priorities_draw_by_error_weigh_against_it_and_start_at_the_highest():
    buffer = RingBuffer(9, prioritized=True)
    buffer.extend({"a": torch.arange(3)})
    buffer.update_priorities(torch.arange(3), torch.tensor([1, 4 ** (1 / 0.3), 1]))
    buffer.extend({"a": torch.tensor([3])})
    sample, index = buffer.sample(20_000)
    assert index.bincount().tolist() == pytest.approx([2000, 8000, 2000, 8000], rel=0.06)
    torch.testing.assert_close(sample["priority_weight"], torch.tensor([1, 0.5, 1, 0.5])[index])


def test_a_loaded_buffer_goes_on_where_the_saved_one_was():
    buffers = RingBuffer(4, prioritized=True), RingBuffer(4, prioritized=True)
    for part in torch.arange(6).split(3):
        buffers[0].extend({("next", "x"): part})
    buffers[0].update_priorities(torch.tensor([1]), torch.tensor([9.0]))
    buffers[1].load_state_dict(buffers[0].state_dict())
    draws = []
    for buffer in buffers:
        buffer.extend({("next", "x"): torch.tensor([6])})
        assert buffer.columns["next", "x"].tolist() == [4, 5, 6, 3]
        torch.manual_seed(0)
        draws.append(buffer.sample(20)[0])
    torch.testing.assert_close(*draws)

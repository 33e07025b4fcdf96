import random

from hypothesis import given, settings
from hypothesis import strategies as st

from rlkit_plugins.collectors.schedule import KeepEveryStep


@settings(max_examples=300)
@given(st.integers(1, 5), st.integers(1, 4), st.integers(1, 3), st.integers(0, 2**32), st.data())
def test_any_order_of_arrivals_and_failures_delivers_each_step_once_and_in_time(
    size, length, max_lag, seed, data
):
    workers, rng = data.draw(st.integers(1, size * max_lag)), random.Random(seed)
    speeds = [rng.choice([1, 1, 50]) for _ in range(workers)]
    schedule = KeepEveryStep(size, length, max_lag, version=0)
    stored, busy, made, delivered = {}, {}, [0] * workers, [0] * workers
    for version in range(12):
        while (closed := schedule.close()) is None:
            for worker in set(range(workers)) - set(busy):
                if (position := schedule.admit(worker)) is not None:
                    assert position not in stored and position < schedule.slots * length
                    busy[worker] = (position, version)
            assert busy, "every worker waits"
            (worker,) = rng.choices(list(busy), [speeds[w] for w in busy])
            position, acted = busy.pop(worker)
            if rng.random() < 0.1:
                if (cut := schedule.fail(worker)) is not None:
                    assert stored[cut][:2] == (worker, made[worker] - 1)
                continue
            assert schedule.arrive(worker) == position
            stored[position] = (worker, made[worker], acted)
            made[worker] += 1
        assert len(closed[0]) == size
        for fragment in closed[0]:
            for time in range(length):
                worker, number, acted = stored.pop(fragment.slot * length + time)
                assert (worker, number) == (fragment.worker, delivered[worker])
                assert version - acted <= max_lag
                delivered[worker] += 1


def test_a_batch_does_not_wait_for_a_slow_worker_until_its_steps_reach_the_limit():
    schedule, closed = KeepEveryStep(size=2, length=1, max_lag=2, version=0), 0
    schedule.admit(0)  # It never answers.
    while schedule.admit(1) is not None:
        schedule.arrive(1)
        closed += schedule.close() is not None
    assert closed == 2

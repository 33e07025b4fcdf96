"""What is compared with what."""

import os
from dataclasses import dataclass, field

from benchmarks.workloads import (
    BREAKOUT,
    CARTPOLE,
    HALF_CHEETAH,
    KUNG_FU,
    PONG,
    TAG,
    UNEVEN,
    WIDE,
    Workload,
)
from rlkit_plugins.cores import usable_cores

_CORES = usable_cores()
RAY_ADDRESS = os.environ.get("RAY_ADDRESS")  # A cluster that is running already.


@dataclass(frozen=True)
class Side:
    """One line of the table. Of several ``settings``, the fastest stands for it."""

    label: str
    function: str
    settings: list[dict[str, object]] = field(default_factory=lambda: [{}])
    is_peer: bool = False


@dataclass(frozen=True)
class Row:
    work: Workload
    sides: list[Side]
    unit: str = "steps/s"
    limit: float | None = None  # Where it is known, and no side measures it.


def _stock(threads: int) -> Side:
    settings = [{"threads": threads, "compile": compile} for compile in (True, False)]
    return Side("stock TorchRL", "stock.ppo", settings, is_peer=True)


_SIMULATOR = Side("simulator alone", "ours.simulate")
_SB3_ATARI = Side(
    "SB3",
    "sb3.train",
    [
        {"threads": _CORES},
        *({"threads": _CORES, "processes": True, "short_spin": x} for x in (False, True)),
    ],
    is_peer=True,
)

ROWS = {
    "ppo-cartpole": Row(
        CARTPOLE,
        [
            Side("ours, compiled", "ours.train", [{"compile": True}]),
            Side("SB3", "sb3.train", [{"threads": 1}, {"threads": _CORES}], is_peer=True),
            Side("ours, no compiler", "ours.train", [{"compile": False}]),
            _stock(1),
        ],
    ),
    "ppo-halfcheetah": Row(
        HALF_CHEETAH,
        [
            Side("ours, compiled", "ours.train", [{"compile": True}]),
            Side("SB3", "sb3.train", [{"threads": 1, "processes": x} for x in (False, True)], True),
            Side("ours, no compiler", "ours.train", [{"compile": False}]),
            _SIMULATOR,
        ],
    ),
    "ppo-pong": Row(
        PONG,
        [
            Side("ours", "ours.train"),
            _SB3_ATARI,
            _stock(_CORES),
            _SIMULATOR,
        ],
    ),
    "a2c-kung-fu": Row(KUNG_FU, [Side("ours", "ours.train"), _SB3_ATARI, _SIMULATOR]),
    "dqn-tag": Row(
        TAG,
        [
            Side(
                "ours, compiled physics, overlap",
                "multi_agent.ours",
                [{"compile": True, "overlap": True}],
            ),
            Side(
                "stock TorchRL",
                "multi_agent.stock",
                [{"compile": True}, {"compile": False}, {"compile": False, "threads": _CORES}],
                True,
            ),
            Side("ours, no compiler", "multi_agent.ours", [{"compile": False}]),
        ],
    ),
    "collect-cartpole": Row(
        CARTPOLE,
        [
            Side("ours", "ours.collect"),
            Side("stock Collector", "stock.collect", [{"compile": True}, {"compile": False}], True),
            _SIMULATOR,
        ],
    ),
    "collect-uneven": Row(
        UNEVEN,
        [
            Side("ours, processes", "workers.ours"),
            *([Side("ours, Ray", "workers.ours", [{"backend": "ray"}])] if RAY_ADDRESS else []),
            Side("ParallelEnv", "workers.parallel_env", is_peer=True),
            Side(
                "MultiSyncCollector with preemption",
                "workers.multi_sync",
                [{"threshold": share} for share in (0.25, 0.5, 0.75)],
                is_peer=True,
            ),
        ],
        limit=UNEVEN.num_envs / 0.0296,  # The mean wait.
    ),
    "batch-memory": Row(
        BREAKOUT,
        [
            Side("ours, compact", "ours.memory", [{"compact": True}]),
            Side("ours, full", "ours.memory", [{"compact": False}]),
            Side("stock chain", "stock.memory", is_peer=True),
        ],
        unit="bytes/step",
    ),
}


def _wide(work: Workload) -> Row:
    """Our side has no compiler, which is its worst case."""
    if work.algorithm == "dqn":
        settings = [{"compile": False}, {"compile": True}]
        peer = Side("stock TorchRL", "multi_agent.stock", settings, is_peer=True)
        return Row(work, [Side("ours", "multi_agent.ours", [{"compile": False}]), peer])
    settings = [{"threads": 1}, {"threads": _CORES, "short_spin": True}]
    if work.env_id.endswith("-v5") and work.num_envs > 1:
        settings.append({"threads": 1 if work.width == 64 else _CORES, "processes": True})
    peer = Side("SB3", "sb3.train", settings, is_peer=True)
    ours = Side("ours", "ours.train", [{"compile": False}])
    return Row(work, [ours, _SB3_ATARI if work.atari else peer, _SIMULATOR])


ROWS |= {f"wide-{name}": _wide(work) for name, work in WIDE.items()}

# These print a table of their own.
REPORTS = {"workers": "workers.report"}
# Named and not imported: a child process would report its parent's peak memory as its own.
PART_ROWS = {
    "crop-resize": "parts.crop_resize",
    "transforms": "parts.other_transforms",
    "losses": "parts.losses",
    "pipelines": "pipelines.swaps",
    "pixel-pipeline": "pipelines.pixel_swap",
    "commands": "commands.short_commands",
    "step-tag": "multi_agent.step_tag",
    "step-vmas": "multi_agent.step_others",
}

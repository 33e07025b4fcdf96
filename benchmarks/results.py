"""Keeps the latest result of each row, and writes the table and chart that the docs show."""

import os
import platform
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmarks.pages import Page

HEADER = (
    "| row | work | ours | ratio to each peer, with the peer's figure | limit | first batch "
    "| peak memory | torch |\n" + "|---" * 8 + "|"
)
_PREFACE = """# Results

`python -m benchmarks ROW --write docs` measures a row and rewrites this page.
[Benchmarks](benchmarks.md) gives the method. The limit is what the simulator alone allows.

![Each row's lowest ratio to a peer](results.png)
"""
_PAGE = Page("results", _PREFACE, HEADER)


@dataclass
class Line:
    """Our figure on one piece of work, beside the peers'."""

    row: str
    work: str
    unit: str
    ours: float
    peers: dict[str, float]
    limit: float | None = None
    warm_up_seconds: float | None = None
    peak_mib: float | None = None
    torch: str = version("torch")

    def ratio(self, peer: str) -> float:
        return (self.ours / self.peers[peer]) ** (1 if self.unit == "steps/s" else -1)

    def __str__(self) -> str:
        ratios = [
            f"**{self.ratio(name):.2f}×** {name} ({x:,.0f})" for name, x in self.peers.items()
        ]
        cells = [
            *(f"`{self.row}`", self.work, f"{self.ours:,.0f} {self.unit}", "; ".join(ratios)),
            "" if self.limit is None else f"{self.limit:,.0f}",
            "" if self.warm_up_seconds is None else f"{self.warm_up_seconds:.1f} s",
            "" if self.peak_mib is None else f"{self.peak_mib:,.0f} MiB",
            self.torch,
        ]
        return f"| {' | '.join(cells)} |"


def hardware(device: str) -> str:
    import torch

    features = torch.cpu.get_capabilities()
    bf16 = any(features.get(name) for name in ("avx512_bf16", "amx_bf16"))
    name = features.get("cpu_name") or platform.machine()
    host = f"{os.cpu_count()} cores of {name}, {'with' if bf16 else 'no'} bf16"
    gpu = "" if device == "cpu" else f"{torch.cuda.get_device_name(device)} and "
    return f"{gpu}{host}"


def write(folder: Path, machine: str, lines: list[Line], order: list[str]) -> None:
    """Replace the rows of ``lines`` among the machine's results in ``folder``."""
    tables = {name: [Line(**x) for x in table] for name, table in _PAGE.read(folder).items()}
    measured = {line.row for line in lines}
    kept = [x for x in tables.get(machine, []) if x.row in order and x.row not in measured]
    tables[machine] = sorted([*kept, *lines], key=lambda line: order.index(line.row))
    saved = {name: [asdict(line) for line in table] for name, table in tables.items()}
    _PAGE.write(folder, saved, {name: map(str, table) for name, table in tables.items()})
    shown = {name: [x for x in table if x.unit == "steps/s"] for name, table in tables.items()}
    shown = {name: table for name, table in shown.items() if table} or tables
    with _PAGE.panels(folder, {name: 1 + len(x) / 4 for name, x in shown.items()}) as panels:
        for name, axes in panels.items():
            _draw(axes, shown[name])


def _draw(axes: Any, lines: list[Line]) -> None:
    ratios = [min(map(line.ratio, line.peers)) for line in lines]
    axes.bar_label(axes.barh(range(len(lines)), ratios), fmt="%.1f×", padding=3)
    axes.set_yticks(range(len(lines)), [f"{x.row} {x.work}" for x in lines])
    axes.axvline(1, color="black", linewidth=0.8)
    axes.margins(x=0.08, y=0.01)
    axes.invert_yaxis()
    axes.set_xlabel("times the fastest peer's speed")

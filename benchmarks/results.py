"""Keeps the latest result of each row, and writes the table and chart that the docs show."""

import json
import os
import platform
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path

HEADER = (
    "| row | work | ours | ratio to each peer, with the peer's figure | limit | first batch "
    "| peak memory |\n" + "|---" * 7 + "|"
)
_PAGE = """# Results

`python -m benchmarks ROW --write docs` measures a row and rewrites this page.
[Benchmarks](benchmarks.md) gives the method. The limit is what the simulator alone allows.

![Each row's lowest ratio to a peer](results.png)
"""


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
        ]
        return f"| {' | '.join(cells)} |"


def hardware(device: str) -> str:
    import torch

    features = torch.cpu.get_capabilities()
    bf16 = any(features.get(name) for name in ("avx512_bf16", "amx_bf16"))
    name = features.get("cpu_name") or platform.machine()
    host = f"{os.cpu_count()} cores of {name}, {'with' if bf16 else 'no'} bf16"
    gpu = "" if device == "cpu" else f"{torch.cuda.get_device_name(device)} and "
    return f"{gpu}{host}; torch {version('torch')}"


def write(folder: Path, machine: str, lines: list[Line], order: list[str]) -> None:
    """Replace the rows of ``lines`` among the machine's results in ``folder``."""
    store = folder / "results.json"
    saved = json.loads(store.read_text("utf-8")) if store.exists() else {}
    tables = {name: [Line(**line) for line in table] for name, table in saved.items()}
    measured = {line.row for line in lines}
    kept = [x for x in tables.get(machine, []) if x.row in order and x.row not in measured]
    tables[machine] = sorted([*kept, *lines], key=lambda line: order.index(line.row))
    folder.mkdir(parents=True, exist_ok=True)
    saved = {name: [asdict(line) for line in table] for name, table in tables.items()}
    store.write_text(json.dumps(saved, indent=1) + "\n", "utf-8")
    sections = ["\n".join([f"## {name}\n", HEADER, *map(str, x)]) for name, x in tables.items()]
    (folder / "results.md").write_text("\n".join([_PAGE, *(f"{x}\n" for x in sections)]), "utf-8")
    _chart(tables, folder / "results.png")


def _chart(tables: dict[str, list[Line]], path: Path) -> None:
    from matplotlib.figure import Figure

    shown = {name: [x for x in table if x.unit == "steps/s"] for name, table in tables.items()}
    shown = {name: lines for name, lines in shown.items() if lines} or shown
    heights = [len(lines) + 4 for lines in shown.values()]
    figure = Figure(figsize=(9, 0.24 * sum(heights)), layout="constrained")
    panels = figure.subplots(len(shown), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (machine, lines) in zip(panels, shown.items(), strict=True):
        ratios = [min(map(line.ratio, line.peers)) for line in lines]
        axes.bar_label(axes.barh(range(len(lines)), ratios), fmt="%.1f×", padding=3)
        axes.set_yticks(range(len(lines)), [f"{x.row} {x.work}" for x in lines])
        axes.axvline(1, color="black", linewidth=0.8)
        axes.margins(x=0.08, y=0.01)
        axes.invert_yaxis()
        axes.set_title(machine, fontsize="medium")
        axes.set_xlabel("times the fastest peer's steps a second")
    figure.savefig(path, dpi=80)

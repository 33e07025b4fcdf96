"""A docs page with a table and a chart for each machine, and the JSON that they are made from."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Page:
    name: str
    preface: str
    header: str

    def read(self, folder: Path) -> dict[str, Any]:
        store = folder / f"{self.name}.json"
        return json.loads(store.read_text("utf-8")) if store.exists() else {}

    def write(
        self, folder: Path, saved: dict[str, Any], tables: Mapping[str, Iterable[str]]
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{self.name}.json").write_text(json.dumps(saved) + "\n", "utf-8")
        sections = ["\n".join([f"## {name}\n", self.header, *x, ""]) for name, x in tables.items()]
        (folder / f"{self.name}.md").write_text("\n".join([self.preface, *sections]), "utf-8")

    @contextmanager
    def panels(self, folder: Path, inches: Mapping[str, float]) -> Iterator[dict[str, Any]]:
        """Yield axes of the given height for each machine, and then save the chart."""
        from matplotlib.figure import Figure

        figure = Figure(figsize=(9, sum(inches.values())), layout="constrained")
        column = figure.subplots(len(inches), squeeze=False, height_ratios=[*inches.values()])
        panels = dict(zip(inches, column[:, 0], strict=True))
        for machine, axes in panels.items():
            axes.set_title(machine, fontsize="medium")
        yield panels
        figure.savefig(folder / f"{self.name}.png", dpi=80)

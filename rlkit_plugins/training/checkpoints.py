"""Checkpoints that hold only arrays and JSON, so that opening one never unpickles."""

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torchrl.checkpoint import (
    Checkpoint,
    CheckpointAdapter,
    CheckpointError,
    CheckpointRotation,
    resolve_checkpoint_path,
)

from rlkit_plugins.errors import UsageError

FORMAT_VERSION = 1
_KEPT = 3


class _ArrayAdapter(CheckpointAdapter):
    """Stores a flat ``state_dict`` as one ``.npz``. TorchRL's own adapter can load pickles."""

    adapter_id = "rlkit_plugins.npz"

    def save(self, component: Any, path: Path, **_: Any) -> None:
        arrays = {name: value.numpy(force=True) for name, value in component.state_dict().items()}
        for name, array in arrays.items():
            if not np.isfinite(array).all():
                raise FloatingPointError(f"{name} is NaN or infinite, so it was not checkpointed.")
        path.mkdir(parents=True)
        np.savez(path / "state.npz", **arrays)

    def load(self, component: Any, path: Path, **_: Any) -> None:
        with np.load(path / "state.npz", allow_pickle=False) as arrays:
            component.load_state_dict({name: torch.from_numpy(arrays[name]) for name in arrays})


def _checkpoint(parts: Mapping[str, Any]) -> Checkpoint:
    checkpoint = Checkpoint()
    for name, part in parts.items():
        checkpoint.register(name, part, adapter=_ArrayAdapter())
    return checkpoint


def save_checkpoint(run_dir: Path, step: int, config: Mapping[str, Any], **parts: Any) -> Path:
    """Write the ``state_dict`` of each part atomically, and keep the latest few checkpoints."""
    rotation = CheckpointRotation(run_dir / "checkpoints", keep_last=_KEPT)
    metadata = {"format_version": FORMAT_VERSION, "step": step, "config": dict(config)}
    return rotation.save(_checkpoint(parts), step=step, metadata=metadata)


def find_checkpoint(path: str | Path) -> Path:
    """Return ``path`` if it is a checkpoint, or else the latest one of that run folder."""
    path = Path(path).expanduser()
    try:
        return resolve_checkpoint_path(
            path / "checkpoints" if (path / "checkpoints").is_dir() else path
        )
    except FileNotFoundError as error:
        raise UsageError(
            f"{path} is neither a checkpoint nor a run folder that has one."
        ) from error


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (CheckpointError, zipfile.BadZipFile) as error:
        raise UsageError(
            f"{path} is damaged, or was made with another env or network config. {error}"
        ) from error


def read_metadata(path: str | Path) -> dict[str, Any]:
    """Return a checkpoint's ``step`` and ``config``."""
    with _reading(path := find_checkpoint(path)):
        metadata = Checkpoint.manifest(path)["metadata"]
    if (version := metadata.get("format_version")) != FORMAT_VERSION:
        raise UsageError(
            f"{path} has format version {version}, and this rlkit reads {FORMAT_VERSION}."
        )
    return dict(metadata)


def load_checkpoint(path: str | Path, **parts: Any) -> dict[str, Any]:
    """Load each named part in place, and return the checkpoint's ``step`` and ``config``."""
    metadata = read_metadata(path := find_checkpoint(path))
    with _reading(path):
        _checkpoint(parts).load(path)
    return metadata

"""Checkpoints that hold only arrays and JSON, so that opening one never unpickles."""

import logging
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torchrl.checkpoint import Checkpoint, CheckpointAdapter, CheckpointError, CheckpointRotation

from rlkit_plugins.errors import NotFiniteError, UsageError
from rlkit_plugins.log_filter import not_logging
from rlkit_plugins.training import files
from rlkit_plugins.training.migrations import upgrade_metadata

FORMAT_VERSION = 3
_KEPT, _SCORE = 3, "score"
_logger = logging.getLogger("rlkit_plugins")


class _ArrayAdapter(CheckpointAdapter):
    """Stores a flat ``state_dict`` as one ``.npz``. TorchRL's own adapter can load pickles."""

    adapter_id = "rlkit_plugins.npz"

    def save(self, component: Any, path: Path, **_: Any) -> None:
        arrays = {name: value.numpy(force=True) for name, value in component.state_dict().items()}
        for name, array in arrays.items():
            if not np.isfinite(array).all():
                raise NotFiniteError(f"{name} is NaN or infinite, so it was not checkpointed.")
        path.mkdir(parents=True)
        np.savez(path / "state.npz", **arrays)
        files.sync(path / "state.npz")

    def load(self, component: Any, path: Path, **_: Any) -> None:
        with np.load(path / "state.npz", allow_pickle=False) as arrays:
            component.load_state_dict({name: torch.from_numpy(arrays[name]) for name in arrays})


def _checkpoint(parts: Mapping[str, Any]) -> Checkpoint:
    checkpoint = Checkpoint()
    for name, part in parts.items():
        checkpoint.register(name, part, adapter=_ArrayAdapter())
    return checkpoint


def _rotation(run_dir: Path) -> CheckpointRotation:
    return CheckpointRotation(run_dir / "checkpoints", keep_last=_KEPT, keep_best=(_SCORE, "max"))


def save_checkpoint(
    run_dir: Path,
    step: int,
    config: Mapping[str, Any],
    progress: Mapping[str, Any] | None = None,
    score: float | None = None,
    **parts: Any,
) -> Path:
    """Write the ``state_dict`` of each part atomically. Keep the latest few, and the best score."""
    path = run_dir / "checkpoints" / f"checkpoint-{step:012d}"
    metadata = {"format_version": FORMAT_VERSION, "step": step, "config": dict(config)}
    with files.writing(path):
        _checkpoint(parts).save(path, metadata=metadata | {"progress": progress, _SCORE: score})
        files.sync(path / "manifest.json")
        _rotation(run_dir).prune()
    return path


def set_score(path: Path, score: float) -> None:
    """Record the evaluation of a checkpoint that was saved before it."""
    manifest = Checkpoint.manifest(path)
    manifest["metadata"][_SCORE] = score
    files.write_json(path / "manifest.json", manifest)


def list_checkpoints(folder: Path) -> list[Path]:
    """Return those of a run, or of its ``checkpoints`` folder, newest first, damaged or not."""
    found = [*folder.glob("checkpoints/checkpoint-*"), *folder.glob("checkpoint-*")]
    return sorted((x for x in found if x.name.partition("-")[2].isdigit()), reverse=True)


def _damage(path: Path) -> str | None:
    """Return what is wrong with a checkpoint, having read all of it and changed nothing."""
    try:
        manifest = Checkpoint.manifest(path)
        int(manifest["metadata"]["step"])
        for record in manifest["components"].values():
            with zipfile.ZipFile(path / record["path"] / "state.npz") as arrays:
                if (name := arrays.testzip()) is not None:
                    return f"{name} fails its checksum"
    except PermissionError as error:
        raise UsageError(f"Cannot read {error.filename}: {error.strerror}.") from error
    except (
        *(CheckpointError, zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError),
        *(ValueError, LookupError, TypeError, AttributeError),
    ) as error:
        return str(error).rstrip(".") or type(error).__name__
    return None


def find_checkpoint(path: str | Path) -> Path:
    """Return ``path`` if it is a checkpoint, or else the latest sound one of that run folder."""
    path = Path(path).expanduser()
    own = (path / "manifest.json").exists() or (path / "components").exists()
    if not (candidates := [path] if own else list_checkpoints(path)):
        raise UsageError(f"{path} is neither a checkpoint nor a run folder that has one.")
    for candidate in candidates:
        if (damage := _damage(candidate)) is None:
            return candidate.absolute()
        if candidate != candidates[-1]:
            _logger.warning(f"{candidate} is damaged ({damage}), so an older checkpoint is used.")
    raise UsageError(f"{candidates[-1]} is damaged ({damage}), and there is none older.")


def best_checkpoint(run_dir: Path) -> Path | None:
    """Return the one with the highest evaluation, if any has one."""
    return _rotation(run_dir).best()


def tidy(run_dir: Path, resumed: Path | None) -> None:
    """Remove what killed saves have left, and set aside the damaged ones after ``resumed``."""
    with files.writing(run_dir / "checkpoints"):
        for leftover in run_dir.glob("checkpoints/.checkpoint-*"):
            shutil.rmtree(leftover, ignore_errors=True)
        for path in list_checkpoints(run_dir):
            if resumed is not None and path.name > resumed.name:
                path.rename(path.with_name(f"damaged-{path.name}-{uuid.uuid4().hex[:4]}"))


def read_metadata(checkpoint: str | Path) -> dict[str, Any]:
    """Return its ``step``, ``config``, ``progress`` and ``score``, as this format has them."""
    metadata = Checkpoint.manifest(checkpoint)["metadata"]
    if (version := metadata.get("format_version")) not in range(1, FORMAT_VERSION + 1):
        raise UsageError(
            f"{checkpoint} has format version {version}, and this rlkit reads up to "
            f"{FORMAT_VERSION}. Upgrade rlkit-plugins."
        )
    return upgrade_metadata(metadata, Path(checkpoint))


def parts_in(checkpoint: Path) -> set[str]:
    return set(Checkpoint.manifest(checkpoint)["components"])


def load_checkpoint(path: str | Path, **parts: Any) -> dict[str, Any]:
    """Load each named part in place, and return the checkpoint's metadata."""
    metadata = read_metadata(path := find_checkpoint(path))
    try:
        # Plain arrays do not depend on the versions of the libraries that wrote them.
        with not_logging("torchrl", "dependency version skew"):
            _checkpoint(parts).load(path)
    except CheckpointError as error:
        raise UsageError(f"{path} was made with another env or network config. {error}") from error
    return metadata

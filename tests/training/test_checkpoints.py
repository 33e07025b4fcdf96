import json

import numpy as np
import pytest
import torch
from torch import nn

from rlkit_plugins.training.checkpoints import load_checkpoint, save_checkpoint


def test_the_latest_checkpoint_loads_in_place_and_holds_only_arrays_and_json(tmp_path):
    source, target = nn.Linear(2, 2), nn.Linear(2, 2)
    weight = target.weight
    for step in range(5):
        nn.init.constant_(source.weight, step)
        save_checkpoint(tmp_path, step, {}, model=source)
    assert load_checkpoint(tmp_path, model=target)["step"] == 4
    assert target.weight is weight and (weight == 4).all()
    assert len(list((tmp_path / "checkpoints").iterdir())) == 3
    assert {path.suffix for path in tmp_path.rglob("*") if path.is_file()} == {".json", ".npz"}


def test_a_pickle_in_place_of_an_array_is_refused(tmp_path):
    (file,) = save_checkpoint(tmp_path, 1, {}, model=nn.Linear(2, 2)).rglob("*.npz")
    np.savez(file, weight=np.array([{"harmless": "object"}]))
    with pytest.raises(ValueError, match="allow_pickle"):
        load_checkpoint(tmp_path, model=nn.Linear(2, 2))


def test_nan_weights_never_reach_a_checkpoint(tmp_path):
    save_checkpoint(tmp_path, 1, {}, model=(model := nn.Linear(2, 2)))
    nn.init.constant_(model.bias, torch.nan)
    with pytest.raises(FloatingPointError, match="bias"):
        save_checkpoint(tmp_path, 2, {}, model=model)
    assert load_checkpoint(tmp_path, model=model)["step"] == 1


def test_mistakes_are_named(tmp_path):
    with pytest.raises(ValueError, match="neither a checkpoint nor a run folder"):
        load_checkpoint(tmp_path, model=nn.Linear(2, 2))
    path = save_checkpoint(tmp_path, 1, {}, model=nn.Linear(2, 2))
    with pytest.raises(ValueError, match="another env or network"):
        load_checkpoint(path, model=nn.Linear(3, 2))
    manifest = json.loads((path / "manifest.json").read_text())
    manifest["metadata"]["format_version"] = 99
    (path / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(ValueError, match="format version 99"):
        load_checkpoint(path, model=nn.Linear(2, 2))

import sys
from pathlib import Path

import pytest

from rlkit_plugins.errors import UsageError
from rlkit_plugins.training.reopening import reopen

CLIP = "torchrl.envs.RewardClipping"


def stored(**env):
    return {"epochs": 1, "device": "cpu", "env": {"id": "CartPole-v1", **env}}


@pytest.mark.parametrize(
    "saved",
    [
        stored(id="ale_py:ALE/Pong-v5", wrappers=["gymnasium.wrappers.TimeAwareObservation"]),
        stored(id="rlkit_plugins.envs.prosthetics:Prosthetics-v0"),
        stored(transforms=[CLIP, {"_target_": "rlkit_plugins.transforms.FrameStack"}]),
        stored() | {"network": {"trunk": {"_target_": "rlkit_plugins.modules.MLP"}}},
    ],
)
def test_this_package_torchrls_transforms_and_the_simulators_need_no_trust(saved):
    assert reopen(saved, Path(), False, {}).env.id == saved["env"]["id"]


@pytest.mark.parametrize(
    ("saved", "listed"),
    [
        (stored(id="this:Env-v0"), "this:Env-v0"),
        (stored(id="vmas/this:Scenario"), "vmas/this"),
        (stored(wrappers=["this.Wrapper"]), "this.Wrapper"),
        (stored(transforms=[{"_target_": CLIP, "_args_": [[{"_target_": "this.s"}]]}]), "this.s"),
        (stored(transforms=["rlkit_plugins.workers.processes.subprocess.Popen"]), "Popen"),
        (stored(transforms=["rlkit_plugins.transforms.base.Tensor"]), "Tensor"),
        (stored(transforms=["torchrl.envs.R3MTransform"]), "R3M"),
        (stored() | {"network": {"trunk": "this.Trunk"}}, "this.Trunk"),
        (stored() | {"workers": {"backend": "ray", "address": "head:1"}}, "head:1"),
        (stored() | {"workers": {"backend": "ray", "address": "auto"}}, "address=auto"),
        (stored() | {"loggers": ["wandb"]}, "wandb"),
        (stored(transforms=[{"_target_": CLIP, "use_ray_service": True}]), "use_ray_service"),
    ],
)
def test_anything_else_is_listed_and_not_imported(saved, listed):
    with pytest.raises(UsageError, match=f"(?s){listed}.*trust_code=true"):
        reopen(saved, Path(), False, {})
    assert "this" not in sys.modules


def test_evaluating_a_run_uses_none_of_its_services():
    saved = stored() | {"loggers": ["wandb"], "workers": {"backend": "ray", "address": "auto"}}
    config = reopen(saved, Path(), False, {}, local=True)
    assert (config.loggers, config.workers.backend, config.workers.address) == ([], "process", None)

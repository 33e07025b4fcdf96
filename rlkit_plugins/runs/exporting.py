"""Writes a checkpoint's policy as a ``torch.export`` file, which needs only torch."""

import json
from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.envs import RenameTransform

from rlkit_plugins.errors import UsageError
from rlkit_plugins.functional.pixels import stack_over_time
from rlkit_plugins.modules import ActorCritic
from rlkit_plugins.runs.opening import Opened, opened
from rlkit_plugins.runs.standalone import Standalone, cannot_export
from rlkit_plugins.training import files
from rlkit_plugins.training.inputs import key_name
from rlkit_plugins.training.plain import plain
from rlkit_plugins.training.playing import freeze_normalizers, playing
from rlkit_plugins.transforms.stored import episode_starts

_TRIAL_STEPS = 12


def export(
    run: str | Path,
    *,
    checkpoint: str | int = "last",
    out: str | Path | None = None,
    trust_code: bool = False,
) -> Path:
    """Write the file, having checked it on a few real steps, and return its path.

    ``torch.export.load(path).module()`` takes a batch of the simulator's own observations, and
    returns a dict with the greedy ``"action"`` and its distribution's parameters. The file's
    ``rlkit.json`` lists them. It computes on the CPU, in float32.

    Args:
        run, checkpoint, trust_code: as for ``evaluate``.
        out: the file. By default it goes into the run's ``exports/``.
    """
    with opened(run, checkpoint, trust_code, {"device": "cpu"}, fp32=True) as policy:
        model = policy.model.requires_grad_(False)
        for weight in model.parameters():
            # torch.export.save warns of channels-last ones.
            weight.data = weight.data.contiguous()
        acting = model.actor if isinstance(model, ActorCritic) else model.policy
        freeze_normalizers(policy.env)
        module = Standalone(policy.env, acting)
        inputs, played = _trial(policy, acting, module)
        rows = torch.export.Dim("rows")
        try:
            program = torch.export.export(
                module, inputs, dynamic_shapes=(({0: rows},) * len(inputs),)
            )
        except UsageError:
            raise
        except Exception as error:
            raise cannot_export(f"torch.export failed with: {error}") from error
        outputs = program.module()(*inputs)
        _compare(outputs, played, module)
    default = policy.folder / "exports" / f"step_{policy.step:010d}.pt2"
    path = default if out is None else Path(out).expanduser()
    about = {
        "env": {"id": policy.config.env.id, "options": plain(policy.config.env.options)},
        "step": policy.step,
        "inputs": {key_name(k): _form(x) for k, x in zip(module.inputs, inputs, strict=True)},
        "padding": {key_name(key): stack.padding for key, stack in module.windows.items()},
        "outputs": {name: _form(value) for name, value in outputs.items()},
    }
    with files.replacing(path) as draft, draft.open("wb") as file:
        torch.export.save(program, file, extra_files={"rlkit.json": json.dumps(about)})
    return path


def _trial(
    policy: Opened, acting: Any, module: Standalone
) -> tuple[tuple[Tensor, ...], TensorDictBase]:
    """Play a few steps. Return the module's inputs at each, and what the policy did."""
    copies = [f"simulator_{index}" for index in range(len(module.inputs))]
    policy.env.insert_transform(0, RenameTransform(module.inputs, copies, create_copy=True))
    with playing(policy.env, acting, _TRIAL_STEPS, seed=0, greedy=True) as collector:
        steps = collector.rollout()[0]
    inputs = []
    for key, name in zip(module.inputs, copies, strict=True):
        value = steps[name]
        if (stack := module.windows.get(key)) is not None:
            first = episode_starts(steps, key, 0)
            value = stack_over_time(
                value[:, None], first, 0, stack.num_frames, -value.ndim, stack.padding
            )
        start = module.starts.get(key)
        inputs.append((value if start is None else value + torch.tensor(start)).contiguous())
    return tuple(inputs), steps


def _compare(outputs: dict[str, Tensor], played: TensorDictBase, module: Standalone) -> None:
    # Rounding can swap two nearly equal actions, so their parameters are compared if there are any.
    names = [name for name in outputs if name in ("logits", "loc") and name in played]
    pairs = {name: played.get(f"policy_{name}", played[name]) for name in names}
    for name, expected in (pairs or {key_name(k): played[k] for k in module.actions}).items():
        if torch.isclose(outputs[name], expected, rtol=1e-3, atol=1e-5).float().mean() < 0.9:
            raise cannot_export(f"in a trial, the file's {name} differed from the policy's")


def _form(value: Tensor) -> dict[str, Any]:
    return {"shape": ["rows", *value.shape[1:]], "dtype": str(value.dtype).removeprefix("torch.")}

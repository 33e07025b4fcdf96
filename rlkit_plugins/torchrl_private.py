"""The private TorchRL, tensordict and torch names that the parts use, for an upgrade to check.

The hooks that TorchRL asks subclasses to write (``_step``, ``_reset`` and so on) are implemented
where they belong; calling them on someone else's object happens only here.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import ProbabilisticTensorDictModule, TensorDictModule, TensorDictSequential
from torch import Tensor, nn
from torchrl.envs import Compose, EnvBase, Transform, TransformedEnv
from torchrl.objectives import LossModule

from rlkit_plugins.keys import Key, as_path
from rlkit_plugins.tensor_level import Tensors


def container_of(transform: Transform) -> Transform | EnvBase | None:
    """Return the ``Compose`` or env that directly holds ``transform``."""
    reference = transform.__dict__.get("_container")
    return None if reference is None else reference()


def in_env(transform: Transform) -> bool:
    """Whether an env holds ``transform``, directly or inside a ``Compose``."""
    container = container_of(transform)
    return in_env(container) if isinstance(container, Transform) else container is not None


def chain_around(transform: Transform) -> list[Transform]:
    """Return all the transforms of the env or ``Compose`` that holds ``transform``, in order."""
    while isinstance(container := container_of(transform), Transform):
        transform = container
    chain = flatten_transforms(transform)
    while isinstance(container := getattr(container, "base_env", None), TransformedEnv):
        chain = flatten_transforms(container.transform) + chain
    return chain


def step_transform(
    transform: Transform, current: TensorDictBase, outcome: TensorDictBase
) -> TensorDictBase:
    return transform._step(current, outcome)


def reset_transform(
    transform: Transform, request: TensorDictBase, first: TensorDictBase
) -> TensorDictBase:
    return transform._reset(request, first)


def acts_outside_steps(transform: Transform) -> bool:
    """Whether a transform needs hooks that only ``EnvBase``'s own stepping calls."""
    kind = type(transform)
    return transform.enable_inv_on_reset or any(
        getattr(kind, hook) is not getattr(Transform, hook)
        for hook in ("_post_step_mdp_hooks", "_reset_env_preprocess")
    )


def set_fitting(tensordict: TensorDictBase, key: Key, value: Tensor) -> None:
    """Set an entry that was computed from another of the same batch, skipping the checks."""
    if isinstance(key, str) and tensordict.device in (None, value.device):
        tensordict._set_str(key, value, inplace=False, validated=True)
    else:
        tensordict.set(key, value)


def as_tensordict(
    data: Tensors,
    batch_size: Sequence[int] = (),
    device: torch.device | None = None,
    groups: Mapping[Key, torch.Size] | None = None,
) -> TensorDict:
    """Nest tensors that fit the batch size and device, skipping the checks.

    ``groups`` holds the further batch dims of the nested entries that have any.
    """

    def wrap(tree: dict[str, Any], path: tuple[str, ...], size: torch.Size) -> TensorDict:
        if groups and (further := groups.get(path[0] if len(path) == 1 else path)):
            size = torch.Size(batch_size) + further
        entries = {k: wrap(x, (*path, k), size) if type(x) is dict else x for k, x in tree.items()}
        return TensorDict._new_unsafe(entries, batch_size=size, device=device)

    root: dict[str, Any] = {}
    for key, value in data.items():
        *parents, name = as_path(key)
        node = root
        for parent in parents:
            node = node.setdefault(parent, {})
        node[name] = value
    return wrap(root, (), torch.Size(batch_size))


def inside_vmap() -> bool:
    """Whether a ``torch.func`` transform is running, as it does in TorchRL's value estimators."""
    return torch._C._are_functorch_transforms_active()


def fused_adam(
    parameters: list[Tensor],
    gradients: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    *,
    step: Tensor,
    lr: Tensor,
    betas: tuple[float, float],
    eps: float,
    divisor: Tensor,
) -> None:
    """Run the kernel of ``torch.optim.Adam(fused=True)`` on ``gradients / divisor``."""
    with torch.no_grad():
        torch._fused_adam_(
            parameters,
            gradients,
            means,
            squares,
            [],
            [step] * len(parameters),
            lr=lr,
            beta1=betas[0],
            beta2=betas[1],
            weight_decay=0.0,
            eps=eps,
            amsgrad=False,
            maximize=False,
            grad_scale=divisor,
        )


def has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def calls_module_plainly(module: TensorDictModule) -> bool:
    """Whether ``module`` does no more than ``outputs = module.module(*inputs)``."""
    return (
        type(module).forward is TensorDictModule.forward
        and type(module)._call_module is TensorDictModule._call_module
        and module._kwargs is None
        and module.method is None
        and not (module.method_kwargs or module._get_kwargs)
        and module.inplace is True
    )


def hides_outputs(sequence: TensorDictSequential) -> bool:
    return bool(sequence._select_before_return)


def has_own_generator(module: ProbabilisticTensorDictModule) -> bool:
    return module._generator is not None or module._generator_key is not None


def loss_mask_keys(loss: LossModule) -> tuple[Key, ...]:
    """Return the keys whose ``False`` entries stock losses leave out of their means."""
    return tuple(loss._loss_mask_keys())


def flatten_transforms(transform: Transform) -> list[Transform]:
    """Return the transforms inside any nesting of ``Compose``, in order."""
    if type(transform) is not Compose:
        return [transform]
    return [leaf for child in transform.transforms for leaf in flatten_transforms(child)]

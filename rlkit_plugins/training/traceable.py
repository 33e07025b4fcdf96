"""Which losses a trace can stand in for."""

from tensordict.nn import TensorDictModule
from torch import nn

from rlkit_plugins import torchrl_private
from rlkit_plugins.modules import ConvTrunk

_OURS = ("rlkit_plugins.modules.", "rlkit_plugins.objectives.")
_PLAIN_LAYERS = (
    nn.Module,
    nn.Linear,
    nn.Tanh,
    nn.ReLU,
    nn.Identity,
    nn.Sequential,
    nn.ModuleList,
    nn.ModuleDict,
)
_STOCK_SHELLS = (
    "tensordict.",
    "torchrl.modules.tensordict_module.",
    "torchrl.objectives.",
    "torchrl.modules.models.multiagent",
)


def is_traceable(loss: nn.Module) -> bool:
    """Whether all that the loss runs is on a CPU, and is known to depend on tensors only.

    Other code may keep Python state, or compute in numpy, and a trace would miss that.
    """
    # Every stock loss has a hook of its own, which the tensor level does not call.
    hooked = any(torchrl_private.has_hooks(x) for x in loss.modules() if x is not loss)
    on_cpu = all(parameter.is_cpu for parameter in loss.parameters())
    return on_cpu and not hooked and all(map(_is_known, loss.modules()))


def _is_known(module: nn.Module) -> bool:
    if isinstance(module, TensorDictModule) and not isinstance(module.module, nn.Module):
        return False
    if isinstance(module, ConvTrunk):
        return False  # It chooses its operations by the pixels.
    kind = type(module)
    return kind in _PLAIN_LAYERS or kind.__module__.startswith((*_OURS, *_STOCK_SHELLS))

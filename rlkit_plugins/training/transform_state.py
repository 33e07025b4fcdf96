"""The part of an env's transforms that belongs with a policy."""

from typing import Any

from torch import Tensor, nn
from torchrl.envs import ActionDiscretizer, CatFrames, TimeMaxPool, TransformedEnv

_EXTRA = "_extra_state"
# These learn nothing, and their buffers do not load into another env's.
_NOT_KEPT = (ActionDiscretizer, CatFrames, TimeMaxPool)


class TransformState:
    """A flat ``state_dict`` of tensors, which loads into a twin with any number of envs."""

    def __init__(self, env: TransformedEnv) -> None:
        self._transform = env.transform

    def _is_kept(self, name: str) -> bool:
        owner = self._transform.get_submodule(name.rpartition(".")[0])
        return not isinstance(owner, _NOT_KEPT)

    def state_dict(self) -> dict[str, Tensor]:
        flat = {}
        for name, value in self._transform.state_dict(keep_vars=True).items():
            if name.endswith(_EXTRA) and isinstance(value, dict):
                flat.update({f"{name}/{key}": part.clone() for key, part in value.items()})
            elif self._is_kept(name) and not nn.parameter.is_lazy(value):
                flat[name] = value.detach()
        return flat

    def load_state_dict(self, flat: dict[str, Tensor]) -> None:
        state: dict[str, Any] = {}
        for name, value in flat.items():
            head, extra, key = name.partition(f"{_EXTRA}/")
            if extra:
                state.setdefault(head + _EXTRA, {})[key] = value
            else:
                state[name] = value
        missing, unexpected = self._transform.load_state_dict(state, strict=False)
        if wrong := [*unexpected, *(n for n in missing if self._is_kept(n) and _EXTRA not in n)]:
            raise RuntimeError(f"The transforms differ in {wrong[0]}.")

    def copy_to(self, env: TransformedEnv) -> None:
        TransformState(env).load_state_dict(self.state_dict())

"""Finds what a stored config would run or contact, before any of it is imported."""

import pkgutil
import re
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium as gym
from torch import nn
from torchrl.envs import Transform

from rlkit_plugins.errors import UsageError
from rlkit_plugins.training.config import RunConfig, walk
from rlkit_plugins.training.named import TARGET

_SIMULATORS = r"ale_py|(gymnasium\.envs|vmas\.scenarios|rlkit_plugins\.envs)(\.[a-z]\w*)*"
# A name is judged by what it turns out to be, since any module's imports are attributes of it.
_PACKAGES = {
    r"torchrl\.envs(\.transforms)?": Transform,
    r"gymnasium\.wrappers": gym.Wrapper,
    r"rlkit_plugins\.(transforms|modules)": nn.Module,
    r"rlkit_plugins\.envs": gym.Wrapper,
}
# These download or unpickle models, start other programs, or write where they are told to.
_UNSAFE = re.compile(r"llm|r3m|vc1|vip|ray_service|Ray|Tokenizer|RecordVideo")


def check_trust(config: RunConfig, trust_code: bool) -> None:
    """Raise, with a list, if the config names foreign code that the user has not vouched for."""
    if not isinstance(trust_code, bool):
        raise UsageError(f"trust_code={trust_code} must be true or false.")
    if not trust_code and (names := list(dict.fromkeys(_foreign(config)))):
        listed = "".join(f"\n  {name!r}" for name in names)
        raise UsageError(
            f"The run's config names code or hosts from outside rlkit:{listed}\n"
            "If you trust them, add trust_code=true. Loggers and a cluster's address need none if "
            "you give them yourself."
        )


def _foreign(config: RunConfig) -> Iterator[str]:
    module = str(config.env.id).removeprefix("vmas/").rpartition(":")[0]
    if module and not re.fullmatch(_SIMULATORS, module):
        yield config.env.id
    for name, owner, item in walk(config):
        value = getattr(owner, item.name)
        if name in ("env.wrappers", "env.transforms", "network.trunk") and value is not None:
            for entry in value if isinstance(value, list) else [value]:
                named = entry if isinstance(entry, Mapping) else {TARGET: entry}
                yield from (str(target) for target in _targets(named) if not _is_stock(target))
                yield from _services(named)
        elif name in ("workers.address", "workers.ray_options") and value not in (None, {}):
            yield f"{name}={value}"
        elif name == "loggers" and "wandb" in value:
            yield "loggers=wandb"


def _services(value: Any) -> Iterator[str]:
    """Yield the arguments that make a stock transform start or join a cluster."""
    items = value.items() if isinstance(value, Mapping) else enumerate(value)
    for key, item in items:
        if item is not None and item is not False and {"ray", "service"} & {*str(key).split("_")}:
            yield f"{key}={item}"
        elif isinstance(item, Mapping | list):
            yield from _services(item)


def _targets(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping):
        yield from [value[TARGET]] if TARGET in value else []
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _targets(item)


def _is_stock(name: Any) -> bool:
    for package, kind in _PACKAGES.items():
        match = re.fullmatch(rf"({package})(\.[a-z]\w*)?[.:][A-Z]\w*", str(name))
        if match is None or _UNSAFE.search(name):
            continue
        try:
            found = pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError):
            return False
        return (
            isinstance(found, type)
            and issubclass(found, kind)
            and found.__module__.startswith(name.partition(".")[0])
            and not _UNSAFE.search(found.__module__)
        )
    return False

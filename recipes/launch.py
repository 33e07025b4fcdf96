"""Runs a recipe from the command line through Hydra."""

import difflib
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlkit_plugins.errors import UsageError, WorkerError
from rlkit_plugins.training.config import walk

_CONF = Path(__file__).parent / "conf"
_PATHS = ("run_dir", "init_from")


def launch(train: Callable[[Any], object], schema: type, name: str, default_preset: str) -> None:
    """Call ``train`` with the ``schema`` instance that ``conf/NAME`` and the command line give.

    ``default_preset`` applies only if the command names no preset, env or config of its own.
    """
    presets = {path.stem: path for path in sorted((_CONF / name / "preset").glob("*.yaml"))}
    arguments = sys.argv[1:]
    if {"-h", "--help"} & set(arguments):
        print(_help(name, schema, presets))
        return
    options = [option for option, _, _ in walk(schema())]
    try:
        arguments = [_for_hydra(argument, options, list(presets)) for argument in arguments]
    except UsageError as error:
        sys.exit(f"error: {error}")
    if not any(re.match(r"\+*(preset|env|env\.id)=|-cn|--config-name", a) for a in arguments):
        # Hydra wants its overrides next to each other.
        first = next((i for i, a in enumerate(arguments) if re.match(r"[^-].*=", a)), 0)
        arguments.insert(first, f"preset={default_preset}")
    sys.argv[1:] = arguments
    # The rlkit script, unlike `python -m`, would not find a user's env module in this folder.
    sys.path.append(os.getcwd())
    ConfigStore.instance().store(name="schema", node=schema)

    def run(composed: DictConfig) -> None:
        try:
            train(_to_config(composed, schema))
        except (UsageError, FloatingPointError, WorkerError) as error:
            sys.exit(f"error: {error}")
        except KeyboardInterrupt:
            sys.exit(130)

    hydra.main(str(_CONF / name), "config", version_base="1.3")(run)()


def _to_config(composed: DictConfig, schema: type) -> Any:
    try:
        config: Any = OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(schema), composed))
    except OmegaConfBaseException as error:
        raise UsageError(str(error)) from error
    hydra_config = HydraConfig.get()
    if hydra_config.mode == RunMode.MULTIRUN and config.run_dir is not None:
        config.run_dir = str(Path(config.run_dir, str(hydra_config.job.num)))
    return config


def _for_hydra(argument: str, options: list[str], presets: list[str]) -> str:
    """Respell an override as people type it into what Hydra's grammar takes."""
    key, equals, value = argument.partition("=")
    if not equals or not key[:1].isalpha() or key.startswith("hydra"):
        return argument
    if key.startswith(("env.options", "network.trunk", "per_group", "workers.ray_options")):
        # These are the user's own, so the schema does not list them.
        return f"++{key}={_whole_number(value)}"
    known = [*options, "preset", *{option.partition(".")[0] for option in options}]
    if key not in known:
        ending = [option for option in options if option.endswith(f".{key}")]
        nearest = ending or difflib.get_close_matches(key, known, n=1)
        hint = f"Did you mean {nearest[0]}?" if nearest else "--help lists them."
        raise UsageError(f"There is no option {key!r}. {hint}")
    if key == "preset" and not {*value.split(",")} <= {*presets, "null"}:
        raise UsageError(f"There is no preset {value!r}. The presets are {', '.join(presets)}.")
    if key in _PATHS and value != "null" and value[:1] not in ("'", '"'):
        escaped = re.sub(r"(\\*)('|$)", lambda m: 2 * m[1] + (m[2] and "\\'"), value)
        return f"{key}='{escaped}'"
    return f"{key}={','.join(map(_whole_number, value.split(',')))}"


def _whole_number(text: str) -> str:
    if re.fullmatch(r"\d+(\.\d*)?[eE]\+?\d{1,2}", text) and float(text).is_integer():
        return str(int(float(text)))
    return text


def _help(name: str, schema: type, presets: dict[str, Path]) -> str:
    lines = [f"usage: rlkit {name} [preset=NAME] [key=value ...] [--multirun]", "", "presets:"]
    for preset, path in presets.items():
        about = path.read_text(encoding="utf-8").splitlines()[1].removeprefix("# ")
        lines.append(f"  {preset:<18}{about}")
    lines += ["", "options (null is chosen from the env, unless it says otherwise):"]
    for option, owner, item in walk(schema()):
        value = getattr(owner, item.name)
        shown = "null" if value is None else f"{value:.4g}" if isinstance(value, float) else value
        setting = f"{option}={str(shown).lower().replace(' ', '')}"
        lines.append(f"  {setting:<34} {item.metadata['help']}")
    return "\n".join([*lines, "", "--hydra-help lists Hydra's own flags."])

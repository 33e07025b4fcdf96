"""Runs a recipe from the command line through Hydra."""

import argparse
import atexit
import difflib
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlkit_plugins.console import forgiving_output
from rlkit_plugins.errors import UsageError
from rlkit_plugins.recipes.command_line import (
    CONF,
    parse_arguments,
    presets_of,
    reporting_errors,
    whole_number,
)
from rlkit_plugins.recipes.users_yaml import read_options
from rlkit_plugins.training.config import nearest_option, set_option, walk
from rlkit_plugins.training.reopening import config_to_resume

_PATHS = ("run_dir", "init_from")
_NO_DEFAULT_PRESET = r"\+*(preset|env|env\.id)=|-cn|--config-name|--hydra-help"
_MULTIRUN = ("-m", "--multirun")
_FOLDER_FLAGS, _NAME_FLAGS = (
    ("--config-path", "-cp", "--config-dir", "-cd"),
    ("--config-name", "-cn"),
)


@forgiving_output()
def launch(train: Callable[[Any], object], schema: type, name: str, default_preset: str) -> None:
    """Call ``train`` with the ``schema`` instance that ``conf/NAME`` and the command line give.

    ``default_preset`` applies only if the command names no preset, env or config of its own.
    ``resume RUN [key=value ...]`` gives it the config of that run instead.
    """
    arguments = sys.argv[1:]
    if {"-h", "--help"} & set(arguments):
        print(_help(name, schema, presets_of(name)))
        return
    with reporting_errors():
        if arguments[:1] == ["resume"]:
            folders, changes = parse_arguments(arguments[1:])
            if len(folders) != 1:
                raise UsageError("Name one run folder to resume.")
            train(config_to_resume(folders[0], changes.pop("trust_code", False), changes, schema))
            return
        sys.argv[1:] = _hydra_arguments(arguments, schema, name, default_preset)
    # The rlkit script, unlike `python -m`, would not find a user's env module in this folder.
    sys.path.append(os.getcwd())
    ConfigStore.instance().store(name="schema", node=schema)

    failed: list[str] = []
    launcher = os.getpid()

    def run(composed: DictConfig) -> None:
        job = HydraConfig.get()
        try:
            with reporting_errors():
                train(_to_config(composed, schema))
        except SystemExit as stop:
            # One job's error ends no sweep, though a signal does.
            if job.mode != RunMode.MULTIRUN or not isinstance(stop.code, str):
                raise
            print(stop.code, file=sys.stderr)
            if os.getpid() != launcher:
                raise RuntimeError(stop.code) from None
            failed.append(f"#{job.job.num} ({job.job.override_dirname})")

    # Python 3.14's argparse refuses a help text that is not a string, and Hydra 1.3 gives it one.
    with mock.patch.object(argparse.ArgumentParser, "_check_help", _accept_help, create=True):
        hydra.main(str(CONF / name), "config", version_base="1.3")(run)()
    if failed:
        sys.exit(f"error: {len(failed)} of the sweep's jobs failed: {', '.join(failed)}")


def _accept_help(parser: argparse.ArgumentParser, action: argparse.Action) -> None:
    pass


def _scratch_folder() -> str:
    """Return a folder that is removed at exit."""
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp(), ignore_errors=True)
    return folder


def _hydra_arguments(arguments: list[str], schema: type, name: str, preset: str) -> list[str]:
    # Hydra wants its overrides next to each other.
    arguments = sorted(arguments, key=lambda argument: argument not in _MULTIRUN)
    arguments, own = _take_users_file(arguments, schema)
    added = []
    if own is not None:
        named = own.pop("preset", None)
        if named is not None and not any(re.match(r"\+*preset=", a) for a in arguments):
            added.append(f"preset={named}")
        ConfigStore.instance().store(group="users", name="file", node=own, package="_global_")
        added.append("+users=file")
    elif not any(re.match(_NO_DEFAULT_PRESET, a) for a in arguments):
        added.append(f"preset={preset}")
    sets_hydra = "hydra" in (own or {}) or any(
        re.match(r"\+*hydra|-cn|--config-name", a) for a in arguments
    )
    if {*_MULTIRUN} & {*arguments} and not sets_hydra:
        # Hydra leaves multirun.yaml there, and each run stores its own config anyway. A launcher
        # plugin would keep its jobs' logs there too.
        added.append(f"hydra.sweep.dir={_quoted(_scratch_folder())}")
    first = next((i for i, a in enumerate(arguments) if re.match(r"[^-].*=", a)), len(arguments))
    presets = list(presets_of(name))
    return [
        _for_hydra(a, schema, presets) for a in [*arguments[:first], *added, *arguments[first:]]
    ]


def _take_users_file(arguments: list[str], schema: type) -> tuple[list[str], dict[str, Any] | None]:
    """Read ``config=FILE``, or the file of Hydra's flags unless it has a defaults list."""
    rest, flags, words = [], {}, iter(arguments)
    for word in words:
        key, equals, value = word.partition("=")
        if key in (*_FOLDER_FLAGS, *_NAME_FLAGS) or (key == "config" and equals):
            kind = "folder" if key in _FOLDER_FLAGS else "name" if key in _NAME_FLAGS else key
            flags[kind] = value if equals else next(words, "")
        else:
            rest.append(word)
    if "config" in flags:
        path = Path(flags["config"]).expanduser()
    elif "folder" in flags:
        path = Path(flags["folder"], f"{flags.get('name', 'config').removesuffix('.yaml')}.yaml")
    if "config" not in flags and not ("folder" in flags and path.exists()):
        return arguments, None
    if "defaults" not in (options := read_options(path, schema)):
        return rest, options
    if "config" in flags:
        raise UsageError(
            f"{path} has a defaults list, so give it as --config-dir and --config-name."
        )
    return arguments, None


def _to_config(composed: DictConfig, schema: type) -> Any:
    try:
        config: Any = OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(schema), composed))
    except OmegaConfBaseException as error:
        raise UsageError(str(error)) from error
    hydra_config = HydraConfig.get()
    if hydra_config.mode == RunMode.MULTIRUN and config.run_dir is not None:
        config.run_dir = str(Path(config.run_dir, str(hydra_config.job.num)))
    return config


def _for_hydra(argument: str, schema: type, presets: list[str]) -> str:
    """Respell an override as people type it into what Hydra's grammar takes."""
    key, equals, value = argument.partition("=")
    if argument in presets:
        raise UsageError(f"Options are written key=value. Did you mean preset={argument}?")
    if not equals or not key[:1].isalpha() or key.startswith("hydra"):
        return argument
    if key.startswith(("env.options", "network.trunk", "per_group", "workers.ray_options")):
        # These are the user's own, so the schema does not list them.
        return f"++{key}={whole_number(value)}"
    options = [option for option, _, _ in walk(schema())]
    known = [*options, "preset", *{option.partition(".")[0] for option in options}]
    if key not in known:
        raise UsageError(f"There is no option {key!r}. {nearest_option(key, known)}")
    if key == "preset" and (unknown := {*value.split(",")} - {*presets, "null"}):
        nearest = difflib.get_close_matches(wrong := unknown.pop(), presets, n=1)
        hint = f"Did you mean {nearest[0]}? " if nearest else ""
        raise UsageError(
            f"There is no preset {wrong!r}. {hint}The presets are {', '.join(presets)}."
        )
    if key in options and key not in _PATHS and re.fullmatch(r"-?[\w.]+", value):
        set_option(schema(), key, yaml.safe_load(value))  # Hydra's own message names no fix.
    if key == "loggers" and not value.startswith("["):
        return f"{key}=[{value}]"
    if key in _PATHS and value != "null" and value[:1] not in ("'", '"'):
        return f"{key}={_quoted(value)}"
    return f"{key}={','.join(map(whole_number, value.split(',')))}"


def _quoted(text: str) -> str:
    escaped = re.sub(r"(\\*)('|$)", lambda m: 2 * m[1] + (m[2] and "\\'"), text)
    return f"'{escaped}'"


def _help(name: str, schema: type, presets: dict[str, Path]) -> str:
    lines = [
        f"usage: rlkit {name} [preset=NAME] [config=FILE.yaml] [key=value ...] [--multirun]",
        "",
        "presets:",
    ]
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

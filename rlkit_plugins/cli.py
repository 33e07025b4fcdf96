"""The ``rlkit`` command."""

import atexit
import difflib
import gc
import importlib
import sys
from typing import Any, NamedTuple

from rlkit_plugins.console import forgiving_output
from rlkit_plugins.errors import UsageError
from rlkit_plugins.recipes.command_line import parse_arguments, presets_of, reporting_errors


class _Command(NamedTuple):
    about: str
    usage: str
    options: dict[str, str]


_RECIPES = {
    "ppo": "Proximal policy optimisation on any gymnasium env",
    "a2c": "Advantage actor-critic on any gymnasium env",
    "multi-agent-dqn": "Q-learning for the groups of agents in any VMAS scenario",
}
_TRUST = {"trust_code": "true imports the user's code that the run's config names"}
_CHECKPOINT = {"checkpoint": "last (the default), best, or a step"}
_COMMANDS = {
    "resume": _Command(
        "Continue a run from its latest checkpoint, or extend it",
        "RUN",
        {
            "total_steps": "a new length for the whole run; likewise total_batches",
            "target_return": "a new target, or null for none",
            "lr_end": "the share of the first learning rate to end at",
            "device": "auto, cpu, cuda or cuda:N; also compile, threads, loggers and the like",
            **_TRUST,
        },
    ),
    "eval": _Command(
        "Score a checkpoint, with a confidence interval and a GIF",
        "RUN",
        {
            **_CHECKPOINT,
            "episodes": "how many; as in the run's final evaluation by default",
            "seed": "for other episodes than those",
            "eval.actions": "greedy or sampled; as in the run by default",
            "eval.max_steps": "where to cut an episode that has no time limit",
            "gif": "a file, or false; under RUN/evaluations by default",
            "device": "auto, cpu, cuda or cuda:N",
            **_TRUST,
        },
    ),
    "plot": _Command(
        "Compare runs in a picture and a table, with seeds grouped",
        "RUN...",
        {
            "out": "the picture; comparison.png by default",
            "smoothing": "the newest row's weight in a moving average; 0.1 by default",
        },
    ),
    "export": _Command(
        "Write the policy and its normalisation as one file for plain torch",
        "RUN",
        {**_CHECKPOINT, "out": "the file; under RUN/exports by default", **_TRUST},
    ),
}


def _usage() -> str:
    lines = ["usage: rlkit COMMAND [key=value ...]", ""]
    for name, about in _RECIPES.items():
        lines += [f"  {name:<17}{about}", f"  {'':<17}presets: {', '.join(presets_of(name))}"]
    lines += [f"  {f'{name} {x.usage}':<17}{x.about}" for name, x in _COMMANDS.items()]
    return "\n".join([*lines, "", "rlkit COMMAND --help explains its presets and options."])


def _help(name: str) -> str:
    command = _COMMANDS[name]
    lines = [f"usage: rlkit {name} {command.usage} [key=value ...]", "", command.about, ""]
    return "\n".join(lines + [f"  {key:<16}{about}" for key, about in command.options.items()])


def _load(name: str) -> Any:
    """Import a module. Looking for garbage among torch's objects would add a second."""
    gc.disable()
    try:
        return importlib.import_module(f"rlkit_plugins.{name}")
    finally:
        gc.freeze()
        gc.enable()
        # What is still frozen at exit is never freed, and extensions report it as a leak.
        atexit.register(gc.unfreeze)


def _use_runs(name: str, arguments: list[str]) -> None:
    folders, options = parse_arguments(arguments)
    if not folders or (len(folders) > 1 and name != "plot"):
        raise UsageError(f"Name {'a' if name == 'plot' else 'one'} run folder.\n\n{_help(name)}")
    if name == "eval":
        options = {
            f"eval.{k}" if k in ("actions", "max_steps") else k: x for k, x in options.items()
        }
    if name != "resume" and (unknown := options.keys() - _COMMANDS[name].options.keys()):
        raise UsageError(f"There is no option {unknown.pop()!r}.\n\n{_help(name)}")
    runs = _load("runs")
    if name == "resume":
        runs.resume(*folders, **options)
    elif name == "eval":
        print(runs.evaluate(*folders, **{k.removeprefix("eval."): x for k, x in options.items()}))
    elif name == "plot":
        print(runs.plot(*folders, **{"out": "comparison.png", **options}))
    else:
        print(f"Wrote {runs.export(*folders, **options)}")


@forgiving_output()
def main() -> None:
    command, *arguments = sys.argv[1:] or ["--help"]
    if command in ("-h", "--help"):
        print(_usage())
    elif command in _RECIPES:
        sys.argv = [f"rlkit {command}", *arguments]
        _load(f"recipes.{command.replace('-', '_')}").main()
    elif command not in _COMMANDS:
        nearest = difflib.get_close_matches(command, [*_RECIPES, *_COMMANDS], n=1)
        hint = f" Did you mean {nearest[0]}?" if nearest else ""
        sys.exit(f"rlkit: there is no command {command!r}.{hint}\n\n{_usage()}")
    elif {"-h", "--help"} & set(arguments):
        print(_help(command))
    else:
        with reporting_errors():
            _use_runs(command, arguments)

"""The ``rlkit`` command."""

import importlib
import sys

_RECIPES = {
    "ppo": "Proximal policy optimisation on any gymnasium env",
    "a2c": "Advantage actor-critic on any gymnasium env",
    "multi-agent-dqn": "Q-learning for the groups of agents in any VMAS scenario",
}


def _usage() -> str:
    commands = "\n".join(f"  {name:<17}{about}" for name, about in _RECIPES.items())
    return (
        f"usage: rlkit COMMAND [key=value ...]\n\n{commands}\n\n"
        "rlkit COMMAND --help lists its presets and options."
    )


def main() -> None:
    command, *arguments = sys.argv[1:] or ["--help"]
    if command in ("-h", "--help"):
        print(_usage())
    elif command not in _RECIPES:
        sys.exit(f"rlkit: there is no command {command!r}.\n\n{_usage()}")
    else:
        sys.argv = [f"rlkit {command}", *arguments]
        importlib.import_module(f"rlkit_plugins.recipes.{command.replace('-', '_')}").main()

"""Finds a VMAS scenario by name."""

import difflib
import pkgutil
import re
import warnings
from types import ModuleType
from typing import Any

from rlkit_plugins.envs.users_module import import_users_module
from rlkit_plugins.errors import UsageError


def import_vmas() -> ModuleType:
    try:
        import vmas
    except ModuleNotFoundError as error:
        raise UsageError("VMAS scenarios need vmas: pip install vmas") from error
    return vmas


def bundled_scenarios() -> dict[str, str]:
    """Return the module of each scenario that comes with VMAS, by its name."""
    import_vmas()
    modules = {}
    for package in ("vmas.scenarios", "vmas.scenarios.mpe", "vmas.scenarios.debug"):
        found = pkgutil.iter_modules(pkgutil.resolve_name(f"{package}:").__path__)
        modules.update({item.name: f"{package}.{item.name}" for item in found if not item.ispkg})
    return modules


def _has_world(scenario: Any) -> bool:
    try:
        return scenario.world is not None
    except (AssertionError, AttributeError):
        return False


def make_scenario(scenario: Any) -> Any:
    """Return an instance, given one, its class, ``module:Class`` or a bundled scenario's name."""
    base = import_vmas().simulator.scenario.BaseScenario
    found = scenario
    if isinstance(scenario, str):
        if ":" not in scenario:
            if scenario not in (modules := bundled_scenarios()):
                nearest = difflib.get_close_matches(scenario, modules, n=1, cutoff=0)[0]
                raise UsageError(f"VMAS has no scenario {scenario!r}. Did you mean {nearest!r}?")
            scenario = f"{modules[scenario]}:Scenario"
        module, _, name = scenario.partition(":")
        found = getattr(import_users_module(module, scenario), name, None)
    if isinstance(found, type) and issubclass(found, base):
        return found()
    if not isinstance(found, base):
        raise UsageError(f"{scenario} is not a VMAS scenario, a subclass of BaseScenario.")
    if _has_world(found):
        raise UsageError(f"This {type(found).__name__} has a world already. Pass each env its own.")
    return found


def make_world(scenario: Any, num_envs: int, device: Any, options: dict[str, Any]) -> Any:
    """Build the scenario's world. VMAS only warns of an option that it does not know."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Scenario kwargs: ")
        try:
            return scenario.env_make_world(num_envs, device, **options)
        except (UserWarning, TypeError) as error:
            pattern = r"(?:Scenario kwargs: {|unexpected keyword argument )'(\w+)'"
            if (unknown := re.search(pattern, str(error))) is None or unknown[1] not in options:
                raise
            raise UsageError(f"The scenario has no option {unknown[1]!r}.") from error


def overrides(scenario: Any, method: str) -> bool:
    """Whether the scenario has its own ``method``, and not the one that it would inherit."""
    inherited = getattr(import_vmas().simulator.scenario.BaseScenario, method)
    return getattr(getattr(scenario, method), "__func__", None) is not inherited

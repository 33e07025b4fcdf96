"""The names of a batch's entries."""

type Key = str | tuple[str, ...]

END_FLAGS = ("done", "terminated", "truncated")
END_OF_LIFE = "end-of-life"  # The name that TorchRL's EndOfLifeTransform uses.
# In a group of agents, as in TorchRL's PettingZoo envs: the legal actions, and who is active.
ACTION_MASK, ACTIVE = "action_mask", "mask"
TEAM_REWARD, TEAM_ACTIVE = "team_reward", "team_mask"  # What NStepTransitions adds for mixers.
STEPS_TO_NEXT = "steps_to_next_obs"  # The name that TorchRL's MultiStep uses.
SUCCESS = "is_success"  # The name that gymnasium's goal envs use in their info.
TRAJECTORY_IDS = ("collector", "traj_ids")
# What StragglerCollector adds to each step.
ENV_IDS, POLICY_VERSION = ("collector", "env_ids"), ("collector", "policy_version")
EPISODE_RETURN, EPISODE_LENGTH = ("collector", "episode_return"), ("collector", "episode_length")
CUT = ("collector", "cut")
# A Composite spec cannot hold these names, which are its own attributes and arguments.
NOT_FOR_SPECS = frozenset(
    {"self", "cls", "shape", "batch_size", "device", "dtype", "space", "names"}
    | {"data_cls", "step_mdp_static"}
)


def as_path(key: Key) -> tuple[str, ...]:
    return (key,) if isinstance(key, str) else key


def in_next(key: Key) -> tuple[str, ...]:
    return ("next", *as_path(key))


def beside(key: Key, name: str) -> Key:
    """Return the key called ``name`` in the same group as ``key``."""
    group = as_path(key)[:-1]
    return (*group, name) if group else name

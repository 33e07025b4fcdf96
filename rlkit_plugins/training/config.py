"""The options of a run."""

import contextlib
import difflib
import math
import types
import typing
from collections.abc import Callable, Iterator, Sequence
from dataclasses import Field, dataclass, field, fields, is_dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Optional, TypeVar

from rlkit_plugins.errors import UsageError

T = TypeVar("T")
# An option that may be left None until `prepare` fills it in, and that has a value from then on.
if TYPE_CHECKING:
    Open = Annotated[T, "filled in"]
else:
    Open = Optional

Rule = tuple[str, Callable[[Any], bool]]
POSITIVE: Rule = ("positive", lambda x: 0 < x < math.inf)
NOT_NEGATIVE: Rule = ("zero or more", lambda x: 0 <= x < math.inf)
FRACTION: Rule = ("from 0 to 1", lambda x: 0 <= x <= 1)
RATE: Rule = ("above 0 and at most 1", lambda x: 0 < x <= 1)
WIDTHS: Rule = ("up to 1,000 positive widths", lambda x: len(x) <= 1000 and all(n > 0 for n in x))


def up_to(most: int, least: int = 1) -> Rule:
    """The limit lies well above real use. It turns a slip into an error, instead of a hang."""
    return f"positive and at most {most:,}" if least else f"from 0 to {most:,}", (
        lambda x: least <= x <= most
    )


MILLION = up_to(1_000_000)


def one_of(*choices: object) -> Rule:
    return f"one of {', '.join(str(c).lower() for c in choices)}", lambda x: x in choices


def option(default: Any, help: str, rule: Rule | None = None) -> Any:
    metadata = {"help": help, "rule": rule}
    if isinstance(default, list | dict):
        return field(default_factory=default.copy, metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass
class SimulatorConfig:
    id: Open[str] = option(None, "the env's id")
    num_envs: Open[int] = option(None, "copies that step together", MILLION)
    options: dict[str, Any] = option({}, "the env's own arguments")
    watch: bool = option(False, "show the first env in a window while it trains")
    reward_scale: float = option(1.0, "multiplies the reward that the learner sees", POSITIVE)


@dataclass
class EnvConfig(SimulatorConfig):
    id: Open[str] = option(None, "a gymnasium id, or module:Name-v0 for your own")
    wrappers: list[Any] = option([], "gymnasium wrappers: [{_target_: module.Class, ...}]")
    transforms: list[Any] = option([], "TorchRL transforms, in the same form; they come first")
    action_repeat: int = option(1, "simulator steps for each action", up_to(10_000))
    images: Open[list[str]] = option(None, "the pictures: cropped, resized, grey and convolved")
    grids: Open[list[str]] = option(None, "other observations to convolve, at their own size")
    codes: Open[list[str]] = option(None, "small boards of integers, given a flag for each code")
    integers: Open[str] = option(
        None,
        "normalized, raw, or bytes, which is raw but for dividing uint8 by 255",
        one_of("normalized", "raw", "bytes"),
    )
    normalize_observation: Open[bool] = option(None, "running mean and deviation of numbers")
    observation_eps: Open[float] = option(None, "added to the variance of floats", POSITIVE)
    normalize_reward: Open[bool] = option(None, "divide by the deviation of the return")
    reward_clip: Open[float] = option(None, "limit on that reward; 0 is none", NOT_NEGATIVE)
    crop: list[int] = option([0, 0, 0, 0], "pixels off the top, bottom, left, right")
    image_size: list[int] = option(
        [84, 84],
        "height and width after the crop",
        (
            "a height and a width from 1 to 4,096",
            lambda x: len(x) == 2 and 0 < min(x) <= max(x) <= 4096,
        ),
    )
    grayscale: bool = option(True, "reduce images to one channel")
    frames: Open[int] = option(
        None, "stacks the images and grids, or with none of those the vectors", up_to(1024)
    )
    frame_padding: str = option("repeat", "fills a new stack", one_of("repeat", "zeros"))

    @property
    def convolved(self) -> list[str]:
        return [*self.images, *self.grids]


@dataclass
class NetworkConfig:
    trunk: Any = option(None, "your own, as {_target_: module.Class, ...}; ours if null")
    inputs: Open[list[str]] = option(None, "the observations that it sees")
    hidden: Open[list[int]] = option(None, "widths of the linear layers", WIDTHS)
    activation: str = option("tanh", "for vector observations", one_of("tanh", "relu"))
    shared: Open[bool] = option(None, "one trunk for actor and critic")
    log_std: float = option(0.0, "initial log deviation of continuous actions")
    scale_actions: Open[bool] = option(None, "act and explore in the scale of the action's bounds")
    convolutions: Open[list[Any]] = option(
        None,
        "[filters, kernel, stride] for each layer",
        (
            "a list of [filters, kernel, stride]",
            lambda layers: all(isinstance(x, list) and len(x) == 3 and min(x) > 0 for x in layers),
        ),
    )
    frame_diff: bool = option(False, "see differences between the stacked images")
    pixel_scale: float = option(1 / 255, "the network sees (pixel - offset) * scale", POSITIVE)
    pixel_offset: int = option(0, "see pixel_scale", ("from 0 to 255", lambda x: 0 <= x <= 255))


@dataclass
class WorkersConfig:
    backend: str = option(
        "none",
        "process or ray: envs step independently, in workers; none: together, in this process",
        one_of("none", "process", "ray"),
    )
    address: str | None = option(None, "the Ray cluster's HOST:PORT, or auto; none if null")
    ray_options: dict[str, Any] = option({}, "for each Ray actor, such as {num_cpus: 1}")
    envs_per_worker: int = option(1, "envs that step in turn in one worker", POSITIVE)
    fragment_length: Open[int] = option(
        None, "consecutive steps in a row of a batch; rollout_length if null", POSITIVE
    )
    max_lag: int | None = option(None, "batches by which a step may be old; 2 if null", POSITIVE)
    spare: int = option(0, "drop the steps of this many late workers instead", NOT_NEGATIVE)
    timeout: float = option(300.0, "seconds for a step or reset", POSITIVE)
    max_failures: int = option(5, "failures of a worker in a row that stop the run", POSITIVE)

    @property
    def used(self) -> bool:
        return self.backend != "none"


@dataclass
class EvalConfig:
    every: Open[int] = option(
        None, "steps between evaluations; a tenth of the run if null, never if 0", NOT_NEGATIVE
    )
    start: int = option(0, "no evaluations before this step", NOT_NEGATIVE)
    episodes: int = option(10, "episodes in each, one for each evaluation env", up_to(10_000))
    share: Open[float] = option(
        None, "skip evaluations that would take more of the run; 0.2 unless you set every", RATE
    )
    final_episodes: int | None = option(
        None, "episodes behind eval_return; if null, 20, or fewer in a short run", MILLION
    )
    actions: str = option(
        "auto",
        "greedy, or sampled as in training; auto samples discrete ones of PPO and A2C",
        one_of("auto", "greedy", "sampled"),
    )
    max_steps: int | None = option(
        None,
        "cuts the episodes of an env with no time limit; if null, far past those seen",
        POSITIVE,
    )
    gif_steps: int = option(600, "the most steps in a GIF; 0 writes none", up_to(100_000, 0))
    gif_every: int = option(0, "steps between GIFs during the run; never if 0", NOT_NEGATIVE)
    gif_every_episodes: int = option(0, "the same, in training episodes", NOT_NEGATIVE)


@dataclass
class RunConfig:
    # Set by a resume, whose config may differ from the folder's. It is not an option.
    resumed: ClassVar[bool] = False
    # Set by `prepare`. An env may move the process elsewhere.
    working_folder: ClassVar[str] = "."

    env: SimulatorConfig = field(default_factory=SimulatorConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)
    total_steps: Open[int] = option(None, "env steps, rounded up to whole batches", POSITIVE)
    total_batches: int | None = option(None, "also stop after this many; off if null", POSITIVE)
    milestones: list[float] = option([], "scores to announce when they are passed")
    target_return: float | None = option(None, "stop once an evaluation reaches this")
    seed: int = option(
        0, "seeds networks, actions and envs", ("from 0 to 2**32 - 1", lambda n: 0 <= n < 2**32)
    )
    run_dir: Open[str] = option(None, "the run folder, continued if it holds this run; new if null")
    init_from: str | None = option(None, "a run or checkpoint whose policy to start from")
    checkpoint_seconds: float = option(300.0, "time between checkpoints", POSITIVE)
    checkpoint_steps: int = option(0, "also steps between checkpoints; never if 0", NOT_NEGATIVE)
    log_steps: Open[int] = option(None, "the fewest steps in a row of metrics.csv", POSITIVE)
    curves_seconds: float = option(60.0, "time between redrawing curves.png", POSITIVE)
    device: str = option("auto", "auto, cpu, cuda or cuda:N")
    compile: bool | str = option("auto", "compile the update", one_of("auto", True, False))
    threads: Open[int] = option(None, "torch threads for updates", up_to(1024))
    loggers: list[str] = option(
        [],
        "also log to these",
        ("a list of tensorboard and wandb", lambda names: {*names} <= {"tensorboard", "wandb"}),
    )
    wandb_project: str = option("rlkit", "the Weights & Biases project")
    gamma: float = option(0.99, "discount", FRACTION)
    lr_end: float = option(0.0, "the share of lr left at the end; 1 keeps it", NOT_NEGATIVE)

    @property
    def batch_size(self) -> int:
        raise NotImplementedError

    @property
    def batches(self) -> int:
        """The number in the whole run."""
        batches = math.ceil(self.total_steps / self.batch_size)
        return min(batches, self.total_batches or batches)

    def network_options(self, saved: dict[str, Any]) -> dict[str, Any]:
        """Pick from a saved config the options that make its weights the function they are."""
        return {}


@dataclass
class OnPolicyConfig(RunConfig):
    """What PPO and A2C share."""

    env: EnvConfig = field(default_factory=EnvConfig)
    network: NetworkConfig = field(default_factory=NetworkConfig)
    workers: WorkersConfig = field(default_factory=WorkersConfig)
    precision: str = option("auto", "of convolutional trunks", one_of("auto", "fp32", "bf16"))
    acting_threads: Open[int] = option(None, "torch threads while collecting", up_to(1024))
    rollout_length: Open[int] = option(None, "steps of each env in a batch", POSITIVE)
    episodes_per_batch: int | None = option(None, "whole episodes instead; off if null", MILLION)
    returns: Open[str] = option(
        None, "gae, n_step or monte_carlo", one_of("gae", "n_step", "monte_carlo")
    )
    gae_lambda: float = option(0.95, "GAE's lambda", FRACTION)
    n_steps: Open[int] = option(None, "rewards in an n-step return", MILLION)
    optimizer: Open[str] = option(None, "adam or rmsprop", one_of("adam", "rmsprop"))
    optimizer_eps: float = option(1e-5, "the optimiser's epsilon", POSITIVE)
    lr: Open[float] = option(None, "the learning rate", NOT_NEGATIVE)
    entropy_coeff: Open[float] = option(None, "weight of the entropy bonus", NOT_NEGATIVE)
    value_coeff: float = option(0.5, "weight of the value loss", POSITIVE)
    value_loss: str = option("l2", "smooth_l1 is Huber", one_of("l2", "l1", "smooth_l1"))
    normalize_advantage: Open[bool] = option(None, "within each update")
    max_grad_norm: float | None = option(0.5, "clips the gradient; off if null", POSITIVE)

    def network_options(self, saved: dict[str, Any]) -> dict[str, Any]:
        return {f"network.{k}": x for k, x in saved["network"].items() if k != "log_std"}

    @property
    def batch_size(self) -> int:
        spare = self.workers.spare * self.workers.envs_per_worker
        return (self.env.num_envs - spare) * self.rollout_length

    @property
    def has_critic(self) -> bool:
        return True

    @property
    def update_size(self) -> int:
        return self.batch_size

    @property
    def updates_per_batch(self) -> float:
        return 1

    @property
    def has_fixed_shapes(self) -> bool:
        """Whether all updates have one size, or two, as compiling and CUDA graphs need."""
        return self.episodes_per_batch is None


@dataclass
class A2CConfig(OnPolicyConfig):
    pass


@dataclass
class PPOConfig(OnPolicyConfig):
    epochs: Open[int] = option(None, "passes over a batch", up_to(10_000))
    minibatch_size: Open[int] = option(None, "the most steps in one update", up_to(100_000_000))
    minibatches: int | None = option(
        None, "random minibatches in an epoch; if null, it visits each step once", up_to(100_000)
    )
    clip: Open[float] = option(None, "PPO's epsilon", POSITIVE)
    clip_end: float = option(1.0, "the share of clip left at the end", NOT_NEGATIVE)
    clip_value: float | None = option(None, "clips value changes; off if null", POSITIVE)
    target_kl: float | None = option(None, "no more epochs past this KL; off if null", POSITIVE)
    critic: bool = option(True, "if false, the advantage is the Monte Carlo return")
    acting_rate: float = option(
        1.0,
        "below 1, a slow copy acts, and moves this far to the learner after each batch",
        RATE,
    )

    @property
    def has_critic(self) -> bool:
        return self.critic

    @property
    def update_size(self) -> int:
        return min(self.minibatch_size, self.batch_size)

    @property
    def updates_per_batch(self) -> float:
        return self.epochs * (self.minibatches or math.ceil(self.batch_size / self.minibatch_size))

    @property
    def has_fixed_shapes(self) -> bool:
        return self.episodes_per_batch is None or self.minibatches is not None


def walk(config: Any, prefix: str = "") -> Iterator[tuple[str, Any, Field]]:
    """Yield the dotted name, owner and field of every option."""
    for item in fields(config):
        value = getattr(config, item.name)
        if is_dataclass(value):
            yield from walk(value, f"{prefix}{item.name}.")
        else:
            yield prefix + item.name, config, item


def check_ranges(config: RunConfig) -> None:
    for name, owner, item in walk(config):
        value, rule = getattr(owner, item.name), item.metadata.get("rule")
        if value is not None and rule is not None and not _holds(rule, value):
            raise UsageError(f"{name}={value} must be {rule[0]}.")


def _holds(rule: Rule, value: Any) -> bool:
    try:
        return rule[1](value)
    except TypeError:
        return False


def nearest_option(name: str, options: Sequence[str]) -> str:
    """Return a sentence that points from a mistyped option to a real one."""
    ending = [option for option in options if option.endswith(f".{name}")]
    nearest = ending or difflib.get_close_matches(name, options, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else "--help lists them."


def set_option(config: RunConfig, name: str, value: Any) -> Any:
    """Set the option with that dotted name, and return the value as the option's type."""
    owner, item = next((owner, item) for option, owner, item in walk(config) if option == name)
    union = typing.get_origin(item.type) in (typing.Union, types.UnionType)
    kinds: list[Any] = [
        typing.get_origin(x) or x for x in (typing.get_args(item.type) if union else [item.type])
    ]
    if isinstance(value, str) and not {str, Any} & {*kinds}:
        # YAML 1.1 takes 1e6 for text, and one name may stand for a list of one.
        with contextlib.suppress(ValueError):
            value = [value] if list in kinds else float(value)
    if type(value) is float and int in kinds and value.is_integer():
        value = int(value)
    elif type(value) is int and (float in kinds or kinds[0] is str):
        value = kinds[0](value)
    if Any not in kinds and type(value) not in kinds:
        wanted = " or ".join(kind.__name__.replace("NoneType", "null") for kind in kinds)
        raise UsageError(f"{name}={value} must be of type {wanted}.")
    setattr(owner, item.name, value)
    return value

"""Turns the choices that depend on the machine into values."""

import importlib.util

import torch

from rlkit_plugins.capture import has_compiler
from rlkit_plugins.cores import usable_cores
from rlkit_plugins.errors import UsageError
from rlkit_plugins.training.config import OnPolicyConfig, RunConfig
from rlkit_plugins.training.process import threads_on_offer

# Compiling takes about as long as it saves over this many updates.
_UPDATES_TO_REPAY_COMPILING = 20_000
_PRODUCTS_FOR_A_THREAD = 2**23  # In one layer, for one update or step.
_WORTH_OF_A_TRACED_UPDATE = 0.05  # Compiling saves that much less on one that is traced anyway.


def threads_for(rows: int, width: int, most: int) -> int:
    """Return the threads, up to ``most``, that ``rows`` inputs to layers of ``width`` keep busy."""
    # Small networks are bound by Python, and more threads only get in each other's way.
    return min(most, max(1, rows * width**2 // _PRODUCTS_FOR_A_THREAD))


def fill_from_machine(config: OnPolicyConfig, updates: float) -> None:
    cuda, pixels = config.device != "cpu", bool(config.env.convolved)
    width = max(config.network.hidden or [0])

    if config.threads is None:
        most = 1 if cuda else threads_on_offer()
        config.threads = most if pixels else threads_for(config.update_size, width, most)
    if config.acting_threads is None:
        # Idle torch threads spin on the simulator's cores, which only a large step repays.
        most = config.threads
        large = pixels and width >= 512
        config.acting_threads = most if large else threads_for(config.env.num_envs, width, most)
    if config.precision == "auto":
        config.precision = "bf16" if pixels and _has_bf16(cuda) else "fp32"
    elif config.precision == "bf16" and not pixels:
        raise UsageError(
            "precision=bf16 applies to convolutional trunks, and this env has no images."
        )
    # Convolutions on a CPU run in the same library either way.
    worth = 1 if cuda else 0 if pixels else 1 if config.network.trunk else _WORTH_OF_A_TRACED_UPDATE
    choose_compile(config, updates * worth)


def choose_compile(config: RunConfig, updates: float) -> None:
    """Settle ``compile`` for a run that makes this many updates that it would speed up."""
    if config.compile == "auto":
        config.compile = updates >= _UPDATES_TO_REPAY_COMPILING and _can_compile(config.device)
    elif config.compile and not _can_compile(config.device):
        raise UsageError(
            "compile=true needs a C++ compiler with Python's headers, and Triton on a GPU. "
            "Use compile=false."
        )


def _can_compile(device: str) -> bool:
    return has_compiler() and (device == "cpu" or importlib.util.find_spec("triton") is not None)


def fit_to_this_machine(config: RunConfig, device: str | None) -> None:
    """Open again those choices of a stored config that another machine may not be able to keep."""
    before = config.device
    here = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    config.device = choose_device(str(device or (before if before in here else "auto")))
    threads = [name for name in ("threads", "acting_threads") if hasattr(config, name)]
    for name in threads:
        if (before == "cpu") != (config.device == "cpu") or (
            getattr(config, name) or 0
        ) > usable_cores():
            setattr(config, name, None)
    config.compile = config.compile and _can_compile(config.device)
    if isinstance(config, OnPolicyConfig) and not _has_bf16(config.device != "cpu"):
        config.precision = "fp32"


def _has_bf16(cuda: bool) -> bool:
    if cuda:
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities()
    return any(features.get(name) for name in ("avx512_bf16", "amx_bf16"))


def choose_device(name: str) -> str:
    if name == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if name != "cpu" and (kind != "cuda" or (index and not index.isdigit())):
        raise UsageError(f"device={name} must be auto, cpu, cuda or cuda:N.")
    if kind == "cuda":
        if int(index or 0) >= (count := torch.cuda.device_count()):
            raise UsageError(f"device={name}, but torch finds {count} GPUs. Use device=cpu.")
        # CUDA graphs are captured on the current device.
        torch.cuda.set_device(int(index or 0))
    return name

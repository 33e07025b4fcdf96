"""TensorBoard and Weights & Biases, through TorchRL's loggers."""

import importlib.util
from pathlib import Path

from torchrl.record.loggers import Logger, TensorboardLogger, WandbLogger

from rlkit_plugins.errors import UsageError
from rlkit_plugins.training.config import RunConfig
from rlkit_plugins.training.plain import plain_config


def check_loggers(config: RunConfig) -> None:
    for name in config.loggers:
        if importlib.util.find_spec(name) is None:
            raise UsageError(f"loggers=[{name}] needs its package: pip install {name}")


def open_logger(name: str, config: RunConfig, run_id: str, step: int) -> Logger:
    """Return the logger of a run that goes on from ``step``."""
    folder = Path(config.run_dir).absolute()
    if name == "tensorboard":
        logger = TensorboardLogger("tensorboard", str(folder))
        # The writer's next file then tells TensorBoard to hide the steps that were lost.
        logger.experiment.close()
        logger.experiment.purge_step = step + 1
        return logger
    import wandb

    options = {"id": run_id, "project": config.wandb_project, "log_env_packages": False}
    try:
        logger = WandbLogger(folder.name, save_dir=folder, **options)
    except wandb.Error as error:
        raise UsageError(
            f"Weights & Biases: {error} WANDB_MODE=offline needs no account."
        ) from error
    logger.log_hparams(plain_config(config))
    return logger


def close_logger(logger: Logger, failed: bool) -> None:
    if failed and isinstance(logger, WandbLogger):
        logger.experiment.finish(exit_code=1)
    else:
        logger.close()

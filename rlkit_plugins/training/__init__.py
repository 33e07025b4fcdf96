"""The learner, and all that surrounds a recipe's loop."""

from rlkit_plugins.training.config import A2CConfig, PPOConfig
from rlkit_plugins.training.defaults import prepare
from rlkit_plugins.training.env_assembly import build_env
from rlkit_plugins.training.evaluation import evaluate
from rlkit_plugins.training.learner import Learner
from rlkit_plugins.training.loop_assembly import build_advantage, build_collector, build_learner
from rlkit_plugins.training.model_assembly import build_model
from rlkit_plugins.training.run import Run

__all__ = [
    "A2CConfig",
    "Learner",
    "PPOConfig",
    "Run",
    "build_advantage",
    "build_collector",
    "build_env",
    "build_learner",
    "build_model",
    "evaluate",
    "prepare",
]

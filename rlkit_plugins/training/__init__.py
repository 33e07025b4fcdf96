"""The learner, and all that surrounds a recipe's loop."""

from rlkit_plugins.training.assembly import build_env, build_model
from rlkit_plugins.training.config import PPOConfig
from rlkit_plugins.training.defaults import prepare
from rlkit_plugins.training.evaluation import evaluate
from rlkit_plugins.training.learner import Learner
from rlkit_plugins.training.run import Run

__all__ = ["Learner", "PPOConfig", "Run", "build_env", "build_model", "evaluate", "prepare"]

"""The learner, and all that surrounds a recipe's loop."""

from rlkit_plugins.training.config import A2CConfig, PPOConfig
from rlkit_plugins.training.defaults import prepare
from rlkit_plugins.training.env_assembly import build_env
from rlkit_plugins.training.learner import Learner
from rlkit_plugins.training.loop_assembly import build_advantage, build_collector, build_learner
from rlkit_plugins.training.model_assembly import build_model
from rlkit_plugins.training.multi_agent.assembly import build_multi_agent_env, build_q_model
from rlkit_plugins.training.multi_agent.config import DQNConfig
from rlkit_plugins.training.multi_agent.team import Team
from rlkit_plugins.training.overlap import Overlap
from rlkit_plugins.training.playing import evaluate
from rlkit_plugins.training.run import Run

__all__ = [
    "A2CConfig",
    "DQNConfig",
    "Learner",
    "Overlap",
    "PPOConfig",
    "Run",
    "Team",
    "build_advantage",
    "build_collector",
    "build_env",
    "build_learner",
    "build_model",
    "build_multi_agent_env",
    "build_q_model",
    "evaluate",
    "prepare",
]

"""Evaluates and films the policy of any recipe, on seeds made from the run's seed and step."""

import logging
import math
from pathlib import Path

from torchrl.envs import TransformedEnv

from rlkit_plugins.errors import NotFiniteError, StorageError
from rlkit_plugins.modules import ActorCritic, MultiAgentQ
from rlkit_plugins.seeding import derive_seeds
from rlkit_plugins.training.config import OnPolicyConfig
from rlkit_plugins.training.eval_sizes import Lengths, final_episodes
from rlkit_plugins.training.evaluation import Evaluator
from rlkit_plugins.training.multi_agent.config import DQNConfig
from rlkit_plugins.training.multi_agent.contest import Contest
from rlkit_plugins.training.scores import Evaluation

_PERIODIC, _FINAL, _GIF = range(3)  # Each has its own seeds, apart from those of training.
_logger = logging.getLogger("rlkit_plugins")


class Judge:
    """``env`` is the training env, whose statistics it reads and which it never steps.

    Attributes:
        columns: those that a periodic evaluation fills in ``metrics.csv``.
    """

    def __init__(
        self,
        config: OnPolicyConfig | DQNConfig,
        env: TransformedEnv,
        model: ActorCritic | MultiAgentQ,
    ) -> None:
        self._evaluator: Evaluator | Contest
        if isinstance(config, DQNConfig):
            assert isinstance(model, MultiAgentQ)
            self._evaluator = Contest(config, env, model)
        else:
            self._evaluator = Evaluator(config, env, model.policy)
        self.columns, self.close = self._evaluator.columns, self._evaluator.close
        self._config = config
        self._seed, self._can_render = config.seed, config.eval.gif_steps > 0

    def expected_steps(self, lengths: Lengths) -> float:
        """Return about how many steps a periodic evaluation will take."""
        length = self._evaluator.usual_length(lengths)
        return self._evaluator.matches * self._config.eval.episodes * length

    def periodic(self, step: int, lengths: Lengths, most_steps: float) -> Evaluation | None:
        """Return None if it would take more than ``most_steps``."""
        seed, episodes = derive_seeds(1, self._seed, _PERIODIC, step)[0], self._config.eval.episodes
        return _checked(self._evaluator(episodes, seed, lengths, False, most_steps))

    def final(self, step: int, lengths: Lengths, episodes: int | None = None) -> Evaluation:
        episodes = episodes or final_episodes(self._config, self._evaluator.usual_length(lengths))
        seed = derive_seeds(1, self._seed, _FINAL, step)[0]
        evaluation = _checked(self._evaluator(episodes, seed, lengths, True))
        assert evaluation is not None
        return evaluation

    def write_gif(self, path: Path, step: int) -> bool:
        """Return whether there is now a GIF."""
        try:
            seed = derive_seeds(1, self._seed, _GIF, step)[0]
            self._can_render = self._can_render and self._evaluator.write_gif(path, seed)
        except Exception as error:
            # Renderers need displays and drivers that training does not. The run stands.
            cause = "" if isinstance(error, StorageError) else ", as the env could not render"
            _logger.warning(f"No GIF{cause}: {error}")
            self._can_render = False
        return self._can_render


def _checked(evaluation: Evaluation | None) -> Evaluation | None:
    if evaluation is not None and not math.isfinite(evaluation.score):
        raise NotFiniteError("An evaluation env gave NaN or infinity in its reward.")
    return evaluation

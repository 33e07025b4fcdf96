"""Evaluates groups of agents together, and against opponents whose strength is known."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tensordict.nn import TensorDictModule, TensorDictSequential
from torchrl.envs import TransformedEnv

from rlkit_plugins.console import score_text
from rlkit_plugins.envs.vmas import tag
from rlkit_plugins.modules import EpsilonGreedy, MultiAgentQ
from rlkit_plugins.training.eval_sizes import Lengths, step_limit
from rlkit_plugins.training.gif import save_gif
from rlkit_plugins.training.multi_agent.assembly import build_multi_agent_env
from rlkit_plugins.training.multi_agent.config import DQNConfig
from rlkit_plugins.training.playing import own_random_stream, play, playing
from rlkit_plugins.training.scores import Evaluation, column_name
from rlkit_plugins.training.tables import aligned

Lineup = Mapping[str, str]
"""Who plays each group: ``"learned"``, ``"random"`` or ``"scripted"``."""

_FRAMES_A_SECOND = 10  # VMAS's usual step is a tenth of a second.


class Contest:
    """Plays a run's groups in envs of its own.

    Its score is the first group's return: against random opponents where the scenario has
    adversaries, and with the other learned groups where all cooperate. The adversaries are one
    side and the rest the other; with none, each group is a side.
    """

    def __init__(self, config: DQNConfig, training_env: TransformedEnv, model: MultiAgentQ) -> None:
        self._config, self._model, self._groups = config, model, list(model.groups)
        base = training_env.base_env
        flags = {g: all(agent.adversary for agent in base.agents_of(g)) for g in self._groups}
        first = flags[self._groups[0]]
        sides = [[g for g in flags if flags[g] == flag] for flag in (first, not first)]
        self._opposed = all(sides)
        self._sides = sides if self._opposed else [[group] for group in self._groups]
        self.matches = 1 + len(self._sides) * (len(self._groups) > 1)
        self._limit = config.env.options["max_steps"] or step_limit(config, 0)
        self._cut = 0
        self._is_tag = tag.is_tag(base)
        self._envs: dict[int, TransformedEnv] = {}
        names = ["eval_return", "eval_vs_random"][: len(self._groups)]
        self.columns = [column_name(name, g, self._groups) for name in names for g in self._groups]

    def usual_length(self, lengths: Lengths) -> float:
        return self._limit  # The envs step together until the last has ended.

    def _epsilon(self, group: str) -> float:
        if self._config.eval.actions == "sampled":
            return float(self._model.groups[group].exploration.epsilon)
        return self._config.eval.epsilon

    def _env(self, count: int) -> TransformedEnv:
        if count not in self._envs:
            limit = self._limit
            with own_random_stream(0):
                self._envs[count] = build_multi_agent_env(self._config, count, max_steps=limit)
        return self._envs[count]

    def _policy(self, env: TransformedEnv, lineup: Lineup) -> TensorDictSequential:
        modules = []
        for group, player in lineup.items():
            if player == "scripted":
                script = partial(tag.scripted_action, env.base_env, group)
                modules.append(TensorDictModule(script, [], [(group, "action")]))
            else:
                epsilon = 1.0 if player == "random" else self._epsilon(group)
                modules += self._model.groups[group].acting(EpsilonGreedy(epsilon).to(env.device))
        return TensorDictSequential(*modules, selected_out_keys=[(g, "action") for g in lineup])

    def _lineup(self, others: str, side: Sequence[str] = (), player: str = "learned") -> Lineup:
        return {name: player if name in side else others for name in self._groups}

    def _match(self, lineup: Lineup, episodes: int, seed: int) -> dict[str, Sequence[float]]:
        env = self._env(episodes)
        played = play(env, self._policy(env, lineup), episodes, seed, greedy=False)
        self._cut += sum(episode.length >= self._limit for episode in played)
        return {g: [x.group_scores[i] for x in played] for i, g in enumerate(self._groups)}

    def _row(self, lineup: Lineup, scores: Mapping[str, Sequence[float]]) -> dict[str, Any]:
        env = next(iter(self._envs.values()))
        returns = {group: statistics.fmean(values) for group, values in scores.items()}
        errors = {
            group: float(np.std(x, ddof=len(x) > 1)) / math.sqrt(len(x))
            for group, x in scores.items()
        }
        row: dict[str, Any] = {
            "players": dict(lineup),
            "returns": returns,
            "standard_errors": errors,
        }
        if self._is_tag and (catches := tag.catches(env.base_env, returns)) is not None:
            row["catches"] = catches
        return row

    def __call__(
        self, episodes: int, seed: int, lengths: Lengths, final: bool, most_steps: float = math.inf
    ) -> Evaluation:
        unlimited, self._cut = not self._config.env.options["max_steps"], 0
        if unlimited and (limit := step_limit(self._config, lengths.longest)) != self._limit:
            self.close()
            self._limit = limit
        groups, first = self._groups, self._groups[0]
        lineups = [self._lineup("learned")]
        if len(groups) > 1:
            lineups += [self._lineup("random", side) for side in self._sides]
        if final and self._is_tag and self._opposed:
            lineups += [self._lineup("scripted", side) for side in self._sides]
            lineups.append(self._lineup("random", self._sides[0], "scripted"))
        if final:
            lineups.append(self._lineup("random"))
        matches = [self._match(lineup, episodes, seed) for lineup in lineups]
        table = list(map(self._row, lineups, matches))
        together = table[0]["returns"]
        alone = {
            g: row["returns"][g]
            for side, row in zip(self._sides, table[1:], strict=False)
            for g in side
        }
        score = alone[first] if self._opposed else together[first]
        if not final:
            scores = [*together.values(), *(alone[g] for g in groups if g in alone)]
            steps = self.matches * episodes * self._limit
            return Evaluation(score, dict(zip(self.columns, scores, strict=True)), steps=steps)
        epsilon = self._epsilon(first)
        results = {
            "eval_return": together if len(groups) > 1 else together[first],
            "eval_episodes": episodes,
            "eval_actions": f"epsilon-greedy, {epsilon:g}" if epsilon else "greedy",
            "eval_table": table,
        }
        heading = f"Return of one agent ± its standard error, over {episodes} episodes:"
        if unlimited and self._cut:
            results["eval_cut_episodes"] = self._cut
            results["eval_return_is"] = f"the return of the first {self._limit:,} steps"
            heading += f"\n{self._cut} never ended, so this is {results['eval_return_is']}."
        return Evaluation(score, results, "\n".join([heading, *_table_lines(table)]), matches[0])

    def write_gif(self, path: Path, seed: int) -> bool:
        return save_gif(path, self._frames(seed), _FRAMES_A_SECOND)

    def _frames(self, seed: int) -> Iterator[np.ndarray]:
        env = self._env(1)
        with playing(env, self._policy(env, self._lineup("learned")), 1, seed, False) as collector:
            collector.reset()
            for _ in range(self._config.eval.gif_steps):
                yield env.base_env.render()
                if collector.rollout()["next", "done"].any():
                    return

    def close(self) -> None:
        while self._envs:
            self._envs.popitem()[1].close()


def _table_lines(table: list[dict[str, Any]]) -> list[str]:
    groups, counted = list(table[0]["players"]), ["catches"] * ("catches" in table[0])
    rows = [[*groups, *(f"{group} return" for group in groups), *counted]]
    for row in table:
        returns = [score_text(row["returns"][g], row["standard_errors"][g]) for g in groups]
        rows.append([*row["players"].values(), *returns, *(f"{row[x]:.1f}" for x in counted)])
    return aligned(rows)

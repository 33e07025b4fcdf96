"""Plays an exported file on the bare simulator, with the seeds of its run's final evaluation."""

import json
import statistics

import torch
from tensordict.nn import TensorDictModule, TensorDictSequential
from torchrl.modules import ProbabilisticActor

from rlkit_plugins.envs import make_env
from rlkit_plugins.seeding import derive_seeds
from rlkit_plugins.training.playing import play
from tests.recipes.folders import config, summary


def evaluate_exported(run, path):
    saved, extra = config(run), {"rlkit.json": ""}
    file = torch.export.load(path, extra_files=extra).module()
    about, episodes = json.loads(extra["rlkit.json"]), summary(run)["eval_episodes"]
    groups = list(about["env"]["options"].get("groups", ()))
    count = episodes if groups else min(episodes, saved["eval"]["episodes"])
    if "noop_max" in (options := about["env"]["options"]):
        options["noop_max"] = options["noop_max"] or 30  # Evaluation always has no-op starts.
    env = make_env(about["env"]["id"], count, **about["env"]["options"])
    keys = [tuple(name.split(".")) for name in about["inputs"]]
    sampled = summary(run)["eval_actions"].startswith("sampled")
    names = ["logits"] if sampled else [x for x in about["outputs"] if x.endswith("action")]
    windows, fresh, reset = (
        {},
        torch.ones(count, dtype=torch.bool),
        env.reset_arrays if not groups else env.reset_tensors,
    )

    def note_resets(rows=None):
        fresh[slice(None) if rows is None else rows] = True
        return reset(rows)

    vars(env)[reset.__name__] = note_resets

    def act(*observations):
        inputs = []
        for (name, form), value in zip(about["inputs"].items(), observations, strict=True):
            if name in about["padding"]:
                first = torch.stack([value] * form["shape"][1], 1)
                value = torch.cat([windows.get(name, first)[:, 1:], value[:, None]], 1)
                value[fresh] = first[fresh]
                windows[name] = value
            inputs.append(value)
        fresh[:] = False
        outputs = file(*inputs)
        return tuple(outputs[name] for name in names)

    policy = TensorDictSequential(TensorDictModule(act, keys, [tuple(x.split(".")) for x in names]))
    if sampled:
        policy = ProbabilisticActor(
            policy, ["logits"], distribution_class=torch.distributions.Categorical
        )
    played = play(
        env, policy, episodes, derive_seeds(1, saved["seed"], 1, about["step"])[0], not sampled
    )
    if len(groups) > 1:
        return {
            g: statistics.fmean(x.group_scores[i] for x in played) for i, g in enumerate(groups)
        }
    return statistics.fmean(episode.score for episode in played)

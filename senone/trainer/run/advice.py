"""Tells what a recipe's merges will cost, and how many replicas would be worth having."""

from senone.trainer.config import TrainingConfig
from senone.trainer.run.plan import Plan
from senone.trainer.run.recipe import MERGE_TIME_SHARE, Recipe, derive_recipe

SLACK = 1.2  # an epoch holds a whole number of merges, so the share aimed at is seldom met exactly


def merge_share(recipe: Recipe) -> float:
    """Of an epoch's time, at the nominal speeds of link and device."""
    epoch = Plan(recipe, 2).epoch(1)
    merging = epoch.counts()[0] * recipe.merge_cost
    return merging / (merging + len(epoch.shared))


def describe_merges(config: TrainingConfig, recipe: Recipe, parameters: int, gpu: bool) -> str:
    def share(replicas: int) -> float:
        return merge_share(derive_recipe(config, replicas, recipe.frames, parameters, gpu, True))

    merges, cost = Plan(recipe, 2).epoch(1).counts()[0], share(recipe.replicas)
    text = (
        f"One replica trains the first {recipe.warm_steps * recipe.minibatch:,} frames alone. "
        f"Merges an epoch: {merges}, with momentum {recipe.momentum:.2f}. "
        f"At merge.link_gbps={recipe.merge.link_gbps:g} they take about {cost:.0%} of the time."
    )
    if cost <= SLACK * MERGE_TIME_SHARE:
        return text
    worth = max(n for n in range(1, recipe.replicas) if share(n) <= SLACK * MERGE_TIME_SHARE)
    return f"{text} Replicas worth having on this link and corpus: {worth}."

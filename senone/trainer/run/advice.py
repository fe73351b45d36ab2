"""Tells what a recipe's merges will cost, and how many replicas would be worth having."""

from senone.trainer.config import TrainingConfig
from senone.trainer.run.plan import Plan
from senone.trainer.run.recipe import MERGE_TIME_SHARE, Recipe, derive_recipe

SLACK = 1.2  # an epoch holds a whole number of merges, so the share aimed at is seldom met exactly


def merges_an_epoch(recipe: Recipe) -> tuple[int, float]:
    """Their number, and their share of the time at the nominal speeds of link and device."""
    epoch = Plan(recipe, 2).epoch(1)
    merges = sum(map(len, epoch.stretches()))
    return merges, 1 - len(epoch.shared) / (len(epoch.shared) + merges * recipe.merge_cost)


def describe_merges(config: TrainingConfig, recipe: Recipe, parameters: int, gpu: bool) -> str:
    def share(replicas: int) -> float:
        other = derive_recipe(config, replicas, recipe.frames, parameters, gpu, spectra=True)
        return merges_an_epoch(other)[1]

    merges, cost = merges_an_epoch(recipe)
    text = (
        f"One replica trains the first {recipe.warm_steps * recipe.minibatch:,} frames alone. "
        f"Merges an epoch: {merges}, with momentum {recipe.momentum:.2f}. "
        f"At merge.link_gbps={recipe.merge.link_gbps:g} they take about {cost:.0%} of the time."
    )
    if cost <= SLACK * MERGE_TIME_SHARE:
        return text
    worth = max(n for n in range(1, recipe.replicas) if share(n) <= SLACK * MERGE_TIME_SHARE)
    return f"{text} Replicas worth having on this link and corpus: {worth}."

"""A new run's first model: at random, or from a trained one."""

import logging
from dataclasses import replace
from math import lcm
from typing import Any

import numpy as np
import torch
from torch import nn

from senone.errors import require
from senone.models.acoustic import AcousticModel
from senone.models.architecture import CE, MLP, TARGET, Architecture, network_class
from senone.models.contract import completed_keys, construct, require_contract
from senone.models.inference import Scorer
from senone.models.inputs import Inputs
from senone.models.model import Model
from senone.shards.selection import Selection
from senone.shards.utterance import Counts
from senone.trainer.config import TrainingConfig
from senone.trainer.objectives.phones import HMM_STATE, estimate
from senone.trainer.validation import agreement

log = logging.getLogger(__name__)
UNSEEN_COUNT = 0.01  # what an unseen state's bias starts from
FRAME_CHUNK, SEQUENCE_CHUNK = 64, 150  # input frames
SEQUENCE_STRIDE, MAX_STRIDE = 3, 4  # beyond that, short phones have no row of their own
FREE_KEYS = {"dropout"}  # which may differ from those of `init`
CHANCE = 1.0  # as an Agreement counts


def first_model(
    config: TrainingConfig, train: Selection, counts: Counts, old: Model | None
) -> tuple[Model, bool]:
    """Also whether it has `old`'s output layers. `counts` are those of the training labels."""
    objective = config.objective.name or (old.architecture.objective if old else CE)
    inputs = old.inputs if old else Inputs.of(train.shards)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(config.seed)
        network, architecture = make_network(config, objective, inputs.dim, old)
        same = old is not None and _keeps_output(old, architecture, train)
        biphones, symbols, frequencies = None, train.shards.manifest.symbols, counts.astype(float)
        if objective != CE:
            known = old.biphones if old and same else None
            biphones, frequencies = estimate(
                train, config.objective.states, architecture.stride, known
            )
            symbols = None
        priors = frequencies / frequencies.sum()
        if old and same:  # a state that the new data lacks has still been seen
            priors = np.pad(priors, (0, old.states))[: old.states]
            priors = np.where(priors > 0, priors, old.priors)
        priors = (priors / priors.sum()).astype(np.float32)
        trust = architecture.target
        model = Model(architecture, inputs, priors, symbols, biphones, trust=trust)
        module = AcousticModel(network, model)
    layers = len(module.layers())
    require(
        config.freeze <= layers, f"freeze={config.freeze}, but the network has {layers} layers."
    )
    biases = np.log(priors + UNSEEN_COUNT / frequencies.sum())
    module.head.classifier.bias.data.copy_(torch.from_numpy(biases))
    if old:
        weights, buffers = module.arrays()
        theirs = {
            k: v for k, v in (old.weights | old.buffers).items() if same or k.startswith("network.")
        }
        module.assign(weights | buffers | theirs)
    weights, buffers = module.arrays()
    return replace(model, weights=weights, buffers=buffers), same


def make_network(
    config: TrainingConfig, objective: str, bins: int, old: Model | None
) -> tuple[nn.Module, Architecture]:
    given = _keys_of(old, config) if old else dict(config.model)
    target = given.pop(TARGET, MLP)
    kind, stride = network_class(target, target), 1 if objective == CE else SEQUENCE_STRIDE
    keys = completed_keys(kind, given, stride)
    network: Any = construct(kind, bins, keys)
    subsampling, chunk = network.subsampling, getattr(network, "chunk", FRAME_CHUNK)
    if objective != CE:
        stride, chunk = subsampling if subsampling > 1 else stride, SEQUENCE_CHUNK
        require(
            stride <= MAX_STRIDE,
            f"{target} has subsampling={stride}, and objective=mmi takes {MAX_STRIDE} at most.",
        )
    if old and old.architecture.objective == objective:
        chunk = old.architecture.chunk
    unit = lcm(stride, subsampling)
    chunk = -(-(config.chunk or chunk) // unit) * unit
    sizes = list(network.context), subsampling, network.width
    architecture = Architecture(target, keys, *sizes, objective, stride, chunk)
    require_contract(network, architecture, bins)
    return network, architecture


def _keys_of(old: Model, config: TrainingConfig) -> dict[str, Any]:
    theirs, given = old.architecture.config, config.given_model
    others = [k for k, v in given.items() if theirs.get(k) != v and k not in FREE_KEYS]
    require(
        not others,
        f"init={config.init} is another shape of network, with "
        + " ".join(f"model.{key}={theirs.get(key)}" for key in others)
        + ". Leave the model keys out, and its shape is taken.",
    )
    return theirs | given


def _keeps_output(old: Model, new: Architecture, train: Selection) -> bool:
    """Decides by how the old output layers do on the new labels, and says so."""
    manifest, labels = train.shards.manifest, train.shards.index.state_counts.nonzero()[0]
    why = None
    if old.architecture.objective != new.objective:
        why = f"it was trained for objective={old.architecture.objective}"
    elif old.biphones:
        names = [HMM_STATE.sub("", name) for name in manifest.phones or old.biphones.state_units()]
        if labels[-1] >= len(names) or any(old.biphones.unit(names[n]) is None for n in labels):
            why = "the data has phones that it lacks"
    elif manifest.symbols != old.symbols or labels[-1] >= old.states:
        why = "the data has other states"
    else:
        found = agreement(Scorer.of(old, gpu=False, precision="auto"), train)
        if found.foreign:
            why = "the data's labels give the same sounds other numbers"
        elif found.direct <= CHANCE:
            why = "it does no better than chance on the data's labels"
    if why:
        log.info("The output layer of init= is replaced, because %s.", why)
    else:
        log.info("The output layer of init= is kept, because it suits the data's labels.")
    return why is None

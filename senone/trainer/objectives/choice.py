"""The objective that a model is trained by."""

import torch

from senone.models.device import has_triton
from senone.models.model import Model
from senone.shards.reader import Shards
from senone.trainer.config import ObjectiveConfig
from senone.trainer.objectives.cross_entropy import CrossEntropy
from senone.trainer.objectives.mmi import Mmi
from senone.trainer.objectives.objective import Objective
from senone.trainer.objectives.phones import labelling_for


def make_objective(
    config: ObjectiveConfig, model: Model, shards: Shards, device: torch.device, samples: int = 0
) -> Objective:
    samples *= device.type == "cpu" or has_triton(device)
    if model.biphones is None:
        return CrossEntropy(device, samples)
    labelling, like = labelling_for(model.biphones, shards), torch.empty(0, device=device)
    return Mmi(config, model.biphones, labelling, model.architecture.stride, like, samples)

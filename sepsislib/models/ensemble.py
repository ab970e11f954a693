"""Weighted averages of LightGBM boosters: the fitted form of both recipes, and of an adapted model."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sepsislib.cohort import Stays
from sepsislib.metrics.calibration import logit
from sepsislib.metrics.utility import FALSE_ALARM_COST
from sepsislib.models.feature_groups import build_feature_table
from sepsislib.models.tree_inference import predict_raw_scores

if TYPE_CHECKING:
    import lightgbm

TARGETS = ("label", "worth alarming", "gain")


class EnsembleMember(NamedTuple):
    target: str
    weight: float
    booster: lightgbm.Booster


def convert_to_log_odds(target: str, output: np.ndarray) -> np.ndarray:
    """Put `output` on the classifiers' scale for averaging. The "gain" target is nearly linear in the risk."""
    return logit(np.clip((output + FALSE_ALARM_COST) / 1.3, 0, 0.9) + 0.01) if target == "gain" else output


@dataclass
class Ensemble:
    groups: tuple[str, ...]
    members: list[EnsembleMember]

    @property
    def components(self) -> list[tuple[float, Ensemble]]:
        return [(1.0, self)]

    def _score_batch(self, stays: Stays) -> np.ndarray:
        x, outputs = build_feature_table(stays, self.groups).to_numpy(), []
        for target, weight, booster in self.members:
            outputs.append(weight * convert_to_log_odds(target, predict_raw_scores(booster, x)))
        return np.sum(outputs, axis=0) / sum(member.weight for member in self.members)

    def __call__(self, stays: Stays) -> np.ndarray:
        return np.concatenate([self._score_batch(batch) for _, batch in stays.batches()])


@dataclass
class Blend:
    """A weighted sum of the log-odds of ensembles that may have different features."""

    components: list[tuple[float, Ensemble]]  # (weight, ensemble); the weights sum to 1

    @property
    def groups(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(group for _, ensemble in self.components for group in ensemble.groups))

    def __call__(self, stays: Stays) -> np.ndarray:
        return np.sum([weight * ensemble(stays) for weight, ensemble in self.components], axis=0)

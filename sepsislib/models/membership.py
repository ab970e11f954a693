"""Detect that a model is being evaluated on its training patients, without storing who they were.

Each training stay sets one bit of a Bloom filter, indexed by a hash of its first hours. The false positive rate is
about 1 in 9, so the filter can neither reveal a value nor prove one person's membership. A binomial test on the match
count detects overlap in a group of stays.
"""

import base64
import hashlib
from collections.abc import Collection
from typing import Any

import numpy as np

from sepsislib.cohort import Stays
from sepsislib.features import last_value

HASHED_VARIABLES = ["HR", "O2Sat", "SBP", "MAP", "Resp", "Age"]
HASHED_HOURS = 8
MIN_VARIABLES = 4  # with fewer of HASHED_VARIABLES, different patients are likely to have identical records
BITS_PER_PATIENT = 8
SIGNIFICANCE_LEVEL = 5e-5  # the probability that one test reports overlap for a cohort that has none


def _hash_stays(stays: Stays, variables: Collection[str] = HASHED_VARIABLES) -> np.ndarray:
    """Return hashes that are invariant to patient IDs, file format, forward filling and hours after HASHED_HOURS."""
    lengths = stays.lengths.clip(max=HASHED_HOURS)
    prefixes = Stays(stays.values[HASHED_VARIABLES], stays.starts).take(np.arange(len(stays)), lengths)
    records = np.full((len(stays), HASHED_HOURS, len(HASHED_VARIABLES)), -1, "<i2")
    records[prefixes.patient, prefixes.position] = last_value(prefixes, prefixes.values).round().fillna(-1)
    records[:, :, [name not in variables for name in HASHED_VARIABLES]] = -1
    is_hashable = (records >= 0).any(axis=1).sum(axis=1) >= MIN_VARIABLES
    digests = b"".join(hashlib.blake2b(record.tobytes(), digest_size=8).digest() for record in records[is_hashable])
    return np.unique(np.frombuffer(digests, "<u8"))


def build_membership_filter(stays: Stays) -> str:
    """Return the Bloom filter in base64, for a model's `patients_seen`."""
    bits = np.zeros(BITS_PER_PATIENT * len(stays), bool)
    bits[_hash_stays(stays) % len(bits)] = True
    return base64.b64encode(np.packbits(bits).tobytes()).decode()


def _estimate_match_fraction(bits: np.ndarray, hashes: np.ndarray) -> float:
    from scipy.special import bdtrc

    match_count, false_positive_rate = int(bits[hashes % len(bits)].sum()), bits.mean()
    if not match_count or bdtrc(match_count - 1, len(hashes), false_positive_rate) > SIGNIFICANCE_LEVEL:
        return 0.0
    return float((match_count / len(hashes) - false_positive_rate) / (1 - false_positive_rate))


def estimate_overlap(training: dict[str, Any], stays: Stays) -> float | None:
    """Estimate the fraction of `stays` in the training set: 0 if it is not significant, None if it cannot be tested.

    A hash depends on every one of HASHED_VARIABLES. So those that training lacked are masked here too, and a lack
    of matches is no evidence if `stays` lack one that training had.
    """
    if not training.get("patients_seen"):
        return None
    bits = np.unpackbits(np.frombuffer(base64.b64decode(training["patients_seen"]), np.uint8))
    summary = training.get("measurements", {})
    trained = [name for name in HASHED_VARIABLES if summary.get(name, {}).get("per_day", 1)]
    # `measurements` does not record whether training had Age, so test with and without it.
    hashes, hashes_without_age = (_hash_stays(stays, names) for names in (trained, set(trained) - {"Age"}))
    overlap = _estimate_match_fraction(bits, hashes) or _estimate_match_fraction(bits, hashes_without_age)
    return overlap if overlap or (len(hashes) and stays.values[trained].notna().any().all()) else None

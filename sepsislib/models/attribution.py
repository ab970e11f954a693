"""SHAP values for networks, and their aggregation by clinical variable."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from sepsislib.variables import VARIABLES

GRADIENT_BATCH_SIZE = 1024


def get_source_variable(feature: str) -> str:
    return feature.split()[0]


def get_display_name(variable: str) -> str:
    derived = {"O2Sat/FiO2": "saturation to FiO2 ratio", "labs": "number of lab tests", "vitals": "vital signs charted"}
    derived |= {name: f"{name} score" for name in ("SIRS", "qSOFA", "MEWS", "NEWS", "SOFA")}
    derived |= {"deep": "DFSP's deep features"}
    derived |= {"HR/SBP": "shock index", "SaO2/FiO2": "oxygenation index", "BUN/Creatinine": "urea to creatinine ratio"}
    return VARIABLES[variable].words if variable in VARIABLES else derived.get(variable, variable)


def sum_by_variable(shap_values: pd.DataFrame) -> pd.DataFrame:
    """Sum the columns that derive from the same variable, which is valid because SHAP values are additive."""
    return shap_values.T.groupby(get_source_variable).sum().T


def compute_network_shap(
    model: Any, x: np.ndarray, background: np.ndarray, columns: Sequence[str], draws: int
) -> pd.DataFrame:
    """Return expected gradients in columns named "<input> <lag>h back".

    This is the estimator of shap's GradientExplainer, which runs Keras models only on TensorFlow. Each of `draws` takes
    a random row of `background`, and multiplies its difference from the input by the gradient at a point between them.
    """
    from sepsislib.core.keras_backend import keras  # deferred, because `predict --explain` imports this module

    random, compute_gradient, values = np.random.default_rng(0), keras.ops.grad(model), []
    for inputs in np.array_split(x, min(len(x), -(-len(x) * draws // GRADIENT_BATCH_SIZE))):
        references = background[random.integers(len(background), size=len(inputs) * draws)]
        differences = inputs.repeat(draws, axis=0) - references
        points = references + random.random((len(references), 1, 1), np.float32) * differences
        gradients = keras.ops.convert_to_numpy(compute_gradient(keras.ops.convert_to_tensor(points, "float32")))
        values.append((gradients * differences).reshape(len(inputs), draws, -1).mean(axis=1))
    names = [f"{name} {lag}h back" for lag in range(x.shape[1])[::-1] for name in columns]
    return pd.DataFrame(np.concatenate(values), columns=names)

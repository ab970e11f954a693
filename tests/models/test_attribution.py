import numpy as np

from sepsislib.core.keras_backend import keras
from sepsislib.models.attribution import compute_network_shap


def test_shap_values_sum_to_the_output_less_its_background_mean():
    keras.utils.set_random_seed(0)
    layers, random = keras.layers, np.random.default_rng(0)
    model = keras.Sequential([keras.Input((2, 3)), layers.LSTM(4), layers.Dense(1, "sigmoid")])
    model.layers[0].cell.kernel.assign(model.layers[0].cell.kernel * np.float32([[3], [3], [0]]))
    x, background = random.normal(size=(2, 6, 2, 3)).astype(np.float32)
    values = compute_network_shap(model, x, background, ["HR", "Temp", "Unused"], draws=2_000)
    expected = np.ravel(model(x)) - np.mean(model(background))
    assert np.abs(expected).max() > 0.03
    np.testing.assert_allclose(values.sum(axis=1), expected, atol=0.005)
    assert list(values.columns[~values.any()]) == ["Unused 1h back", "Unused 0h back"]

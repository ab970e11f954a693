import numpy as np
import pytest

from sepsislib.core.keras_backend import DEVICE, keras
from sepsislib.models import sequence_layers
from sepsislib.models.sequence_layers import replace_sequence_layers
from tests.models.test_recurrent import build_model, compute_outputs_and_gradients

pytestmark = pytest.mark.skipif(
    (keras.backend.backend(), DEVICE) != ("tensorflow", "cpu"), reason="Other backends and devices use stock layers."
)
layers = keras.layers
LAYERS = {
    "LSTM": lambda: layers.LSTM(4, return_sequences=True),
    "GRU": lambda: layers.GRU(4, return_sequences=True),
    "convolution": lambda: layers.Conv1D(4, 3, padding="causal", dilation_rate=3, activation="silu"),
}


@pytest.mark.parametrize("step_count", [1, 5, 8])
@pytest.mark.parametrize("name", LAYERS)
def test_replacement_has_the_stock_layers_outputs_and_gradients(name, step_count):
    # The dense layer's gradients depend on the gradient for the replaced layer's input.
    random, model = np.random.default_rng(0), build_model(lambda x: LAYERS[name]()(layers.Dense(2)(x)), None)
    model.set_weights([random.normal(0, 0.5, weight.shape) for weight in model.weights])
    x = random.normal(size=(6, step_count, 3)).astype(np.float32)
    expected = compute_outputs_and_gradients(model, x)
    replace_sequence_layers(model)
    assert type(model.layers[2]).__module__ == sequence_layers.__name__
    for actual_array, expected_array in zip(compute_outputs_and_gradients(model, x), expected, strict=True):
        np.testing.assert_allclose(actual_array, expected_array, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "layer_type, options",
    [
        (layers.LSTM, {}),
        (layers.LSTM, {"return_sequences": True, "activation": "relu"}),
        (layers.GRU, {"return_sequences": True, "go_backwards": True}),
        (layers.GRU, {"return_sequences": True, "reset_after": False}),
        (layers.Conv1D, {"kernel_size": 3, "padding": "same"}),
        (layers.Conv1D, {"kernel_size": 3, "padding": "causal", "strides": 2}),
    ],
)
def test_layer_with_other_options_is_not_replaced(layer_type, options):
    model = build_model(layer_type(4, **options), None)
    replace_sequence_layers(model)
    assert type(model.layers[1]) is layer_type


def test_gpu_keeps_the_stock_layer(monkeypatch):
    monkeypatch.setattr(sequence_layers, "DEVICE", "gpu")
    model = build_model(LAYERS["LSTM"](), None)
    replace_sequence_layers(model)
    assert type(model.layers[1]) is layers.LSTM

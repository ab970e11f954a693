import numpy as np
import pytest

from sepsislib.core.keras_backend import keras
from sepsislib.models.recurrent import unroll_layers

layers = keras.layers
LAYERS = {
    "bidirectional LSTM": lambda: layers.Bidirectional(layers.LSTM(4, return_sequences=True)),
    "LSTM": lambda: layers.LSTM(4),
    "GRU": lambda: layers.GRU(4, return_sequences=True),
    "backward GRU": lambda: layers.GRU(4, go_backwards=True),
}


def compute_outputs_and_gradients(model, x):
    def compute_outputs(weights):
        return model.stateless_call(weights, [variable.value for variable in model.non_trainable_variables], x)[0]

    weights = [variable.value for variable in model.trainable_variables]
    gradients = keras.ops.grad(lambda weights: keras.ops.square(compute_outputs(weights)))(weights)
    return list(map(keras.ops.convert_to_numpy, [compute_outputs(weights), *gradients]))


def build_model(layer, step_count):
    inputs = keras.Input((step_count, 3))
    return keras.Model(inputs, layer(inputs))


@pytest.mark.parametrize("step_count", [1, 3])
@pytest.mark.parametrize("name", LAYERS)
def test_unrolled_layer_has_the_stock_layers_outputs_and_gradients(name, step_count):
    random, model = np.random.default_rng(0), build_model(LAYERS[name](), step_count)
    model.set_weights([random.normal(0, 0.5, weight.shape) for weight in model.weights])
    x = random.normal(size=(5, step_count, 3)).astype(np.float32)
    expected = compute_outputs_and_gradients(model, x)
    unroll_layers(model)
    assert type(getattr(model.layers[1], "backward_layer", model.layers[1])).__name__.startswith("Unrolled")
    for actual_array, expected_array in zip(compute_outputs_and_gradients(model, x), expected, strict=True):
        np.testing.assert_allclose(actual_array, expected_array, atol=1e-5)


@pytest.mark.parametrize("options", [{"dropout": 0.1}, {"use_bias": False}, {"reset_after": False}])
def test_layer_with_other_options_is_not_replaced(options):
    model = build_model(layers.GRU(4, **options), 3)
    unroll_layers(model)
    assert type(model.layers[1]) is layers.GRU

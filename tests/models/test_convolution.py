import numpy as np
import pytest

from sepsislib.core.keras_backend import keras
from sepsislib.models.convolution import fuse_convolutions

layers = keras.layers
INPUTS = np.random.default_rng(0).normal(0.5, 2, (5, 7, 3, 1)).astype(np.float32)


def build_model(filters=(6, 4, 4), has_skip_connection=False, negative_slope=0.0):
    """Build a stack with random weights, whose gammas have both signs. An SGD step subtracts the gradient itself."""
    x = inputs = keras.Input(INPUTS.shape[1:])
    for count in filters:
        convolved = layers.Conv2D(count, (2, 1), use_bias=False, kernel_regularizer="l2")(x)
        x = layers.ReLU(negative_slope=negative_slope)(layers.BatchNormalization(momentum=0.9)(convolved))
    x = layers.Conv2D(1, 1)(x)
    model, random = keras.Model(inputs, x + convolved if has_skip_connection else x), np.random.default_rng(1)
    for weight in model.weights:
        weight.assign(random.uniform(0.5 if weight.name == "moving_variance" else -1, 1, weight.shape))
    model.compile(keras.optimizers.SGD(1.0), "mse", run_eagerly=True)
    return model


@pytest.mark.parametrize(
    ("options", "is_fused"),
    [({}, True), ({"filters": [3]}, True), ({"has_skip_connection": True}, False), ({"negative_slope": 0.3}, False)],
)
def test_outputs_gradients_and_moving_statistics_equal_the_stock_layers(options, is_fused):
    stock, fused = build_model(**options), build_model(**options)
    fuse_convolutions(fused)
    assert (fused.layers[1](INPUTS).shape == INPUTS.shape) == is_fused  # a fused layer returns its input
    expected = stock.predict_on_batch(INPUTS)
    np.testing.assert_allclose(fused.predict_on_batch(INPUTS), expected, atol=1e-4)
    target = np.random.default_rng(2).normal(size=expected.shape)
    assert fused.train_on_batch(INPUTS, target) == pytest.approx(stock.train_on_batch(INPUTS, target), rel=1e-5)
    for actual, weight in zip(fused.get_weights(), stock.weights, strict=True):
        np.testing.assert_allclose(actual, weight.numpy(), atol=1e-4, err_msg=weight.path)


def test_a_zero_gamma_gives_the_stock_loss_and_finite_weights():
    stock, fused = build_model(), build_model()
    for model in (stock, fused):
        model.layers[5].gamma.assign([0, 0, 1, -1])
    fuse_convolutions(fused)
    target = np.ones((5, 4, 3, 1))
    assert fused.train_on_batch(INPUTS, target) == pytest.approx(stock.train_on_batch(INPUTS, target), rel=1e-4)
    assert all(np.isfinite(weight).all() for weight in fused.get_weights())

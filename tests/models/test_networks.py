import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from sepsislib.models import networks
from sepsislib.models.networks import Batches, keras, train_network, train_networks, train_on_examples

pytestmark = pytest.mark.slow

X = np.random.default_rng(0).normal(size=(256, 2, 3)).astype(np.float32)
EXAMPLES = (X, X[:, 0, 0] > 0)


def build_small_gru():
    layers = [keras.layers.GRU(4), keras.layers.Dropout(0.2), keras.layers.Dense(1, "sigmoid")]
    model = keras.Sequential([keras.Input((2, 3)), *layers])
    model.compile("adam", "binary_crossentropy")
    return model


def train_small_gru(seed, **options):
    return train_on_examples(build_small_gru, EXAMPLES, EXAMPLES, 3, 64, seed=seed, **options)


def test_reused_model_is_reinitialized():
    first, other, repeated = (
        train_small_gru(1).predict(X),
        train_small_gru(2, learning_rate=0.1).predict(X),
        train_small_gru(1).predict(X),
    )
    np.testing.assert_array_equal(first, repeated)
    assert not np.array_equal(first, other)


def test_built_model_is_not_overwritten_by_another_network():
    first, second = train_small_gru(1), train_small_gru(2)
    model = first.model()
    second.model(), second.predict(X), train_small_gru(3)
    np.testing.assert_allclose(np.ravel(model.predict_on_batch(X)), first.predict(X), atol=1e-6)


def test_concurrent_networks_keep_their_own_weights():
    first, second = train_small_gru(1), train_small_gru(2)

    def predict_after_other_thread(model):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(second.predict, X).result()
        return networks.predict_in_batches(model, X)

    np.testing.assert_array_equal(first.run(predict_after_other_thread), first.predict(X))


def draw_epoch(random):
    """Three blocks of two shapes, with windows as rows of the table, and weights."""
    for step_count, batch_size in [(3, 32), (1, 16), (3, 32)]:
        index = random.integers(len(X), size=(step_count, batch_size))
        yield Batches(2 * index[..., None] + [0, 1], EXAMPLES[1][index, None], random.random(index.shape))


def validate(model):
    return EXAMPLES[1], np.ravel(model.predict_on_batch(X))


def test_trainer_gives_the_weights_of_train_on_batch():
    table = X.reshape(-1, 3)
    network = train_network(build_small_gru, table, draw_epoch, validate, 1, seed=5)
    keras.utils.set_random_seed(5)
    model = build_small_gru()
    for batches in draw_epoch(np.random.default_rng(5)):
        for rows, labels, weights in zip(*batches, strict=True):
            model.train_on_batch(table[rows], labels.astype(np.float32), weights)
    assert (network.record["rows"], network.curve["steps"].tolist()) == (208, [7])
    for actual, expected in zip(network.weights, model.get_weights(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(("monitor", "epoch_count"), [("auroc", 2), ("loss", 3)])
def test_early_stopping_follows_the_monitored_metric(monitor, epoch_count):
    risks = iter([[0.4, 0.6], [0.1, 0.9], [0.3, 0.7]])  # the AUROC is constant, and the loss is lowest in epoch 2

    def validate_with_fixed_risks(model):
        return np.array([False, True]), np.array(next(risks))

    arguments = (build_small_gru, X.reshape(-1, 3), draw_epoch, validate_with_fixed_risks, 5)
    assert train_network(*arguments, seed=1, patience=1, monitor=monitor).record["epochs"] == epoch_count


def test_seeds_trained_as_a_set_equal_seeds_trained_alone(monkeypatch):
    arguments, options = (
        (build_small_gru, X.reshape(-1, 3), draw_epoch, validate, 8),
        {"patience": 1, "learning_rate": 0.3},
    )
    expected = [train_network(*arguments, seed=seed, **options) for seed in (1, 2, 3)]
    assert len({network.record["epochs"] for network in expected}) > 1  # so some stop while others train
    monkeypatch.setattr(networks, "VECTORIZES_SEEDS", networks.IS_JAX)
    for actual, alone in zip(train_networks(*arguments, [1, 2, 3], **options), expected, strict=True):
        assert actual.record == alone.record
        np.testing.assert_allclose(actual.predict(X), alone.predict(X), atol=1e-3)


def test_user_keras_json_does_not_change_the_backend(tmp_path):
    (tmp_path / "keras.json").write_text(json.dumps({"backend": "torch"}))
    environment = {name: value for name, value in os.environ.items() if name != "KERAS_BACKEND"}
    script = "from sepsislib.models.networks import keras; print(keras.backend.backend())"
    output = subprocess.check_output([sys.executable, "-c", script], env=environment | {"KERAS_HOME": str(tmp_path)})
    assert output == b"tensorflow\n"

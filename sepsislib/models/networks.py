"""Train and run Keras networks. This module needs only Keras, NumPy and pandas."""

import random as python_random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from sepsislib.core.fingerprint import Fingerprint
from sepsislib.core.keras_backend import DEVICE, keras
from sepsislib.metrics.calibration import logit
from sepsislib.metrics.ranking import compute_auroc
from sepsislib.models.convolution import fuse_convolutions
from sepsislib.models.recurrent import unroll_layers
from sepsislib.models.sequence_layers import replace_sequence_layers
from sepsislib.models.training_loop import IS_JAX, Batches, compile_training, copy_to_device
from sepsislib.models.windows import Windows

PREDICTION_BATCH_SIZE = 8192 if DEVICE == "gpu" else 1024
VECTORIZES_SEEDS = IS_JAX and DEVICE == "gpu"  # on a CPU, one fit already fills the core

Build = Callable[[], keras.Model]
Monitor = Literal["auroc", "loss"]  # the validation metric that early stopping follows


class _CompiledModel(NamedTuple):
    model: keras.Model
    train: Callable[..., None]


@cache
def _get_model_pool(architecture_digest: str, is_vectorized: bool) -> list[_CompiledModel]:
    return []


@contextmanager
def _acquire_model(build: Build, is_vectorized: bool = False) -> Iterator[_CompiledModel]:
    """Yield a model for exclusive use. Tracing takes seconds, so the model returns to a pool afterwards."""
    pool = _get_model_pool(Fingerprint(build).digest, is_vectorized)
    try:
        compiled = pool.pop()
    except IndexError:
        model = build()
        unroll_layers(model, use_cudnn=not is_vectorized)
        fuse_convolutions(model)
        replace_sequence_layers(model)
        compiled = _CompiledModel(model, compile_training(model))
    yield compiled
    pool.append(compiled)


def _build_optimizer(model: keras.Model) -> keras.Model:
    if not model.optimizer.built:
        model.optimizer.build(model.trainable_variables)
    return model


def _copy_state(source: keras.Model, target: keras.Model) -> None:
    """Copy the weights, dropout seeds and optimizer state."""
    if source is not target:
        for old, new in ((target, source), (_build_optimizer(target).optimizer, source.optimizer)):
            for variable, value in zip(old.variables, new.variables, strict=True):
                variable.assign(value)


@cache
def extract_submodel(model: keras.Model, first_layer: str, last_layer: str) -> keras.Model:
    """Return the part of `model` between two named layers, inclusive. It shares their weights, and is traced once."""
    return keras.Model(model.get_layer(first_layer).input, model.get_layer(last_layer).output)


def predict_in_batches(model: keras.Model, x: Any, size: int = PREDICTION_BATCH_SIZE) -> np.ndarray:
    """Pad the last batch, so that one trace serves and a row's result does not depend on the other rows."""
    batches: list[Any] = [slice(start, start + size) for start in range(0, len(x), size)]  # a slice copies nothing
    batches[-1] = np.arange(batches[-1].start, batches[-1].stop).clip(max=len(x) - 1) if len(x) % size else batches[-1]
    output = np.concatenate([model.predict_on_batch(x[batch]) for batch in batches])
    return output[: len(x), 0] if output.shape[1:] == (1,) else output[: len(x)]


@dataclass
class Network:
    """A trained network as plain arrays, which can be cached and sent between processes."""

    build: Build
    weights: list[np.ndarray]
    curve: pd.DataFrame
    record: dict[str, Any]

    def model(self) -> keras.Model:
        """Return a new Keras model with these weights and stock layers, which the caller owns."""
        model = self.build()
        model.set_weights(self.weights)
        return model

    def run[T](self, function: Callable[..., T], *arguments: Any) -> T:
        """Call `function(model, *arguments)` on a pooled, traced model, which `function` must not retain."""
        with _acquire_model(self.build) as (model, _):
            model.set_weights(self.weights)
            return function(model, *arguments)

    def predict(self, x: Any) -> np.ndarray:
        return self.run(predict_in_batches, x)


class _TrainingRun:
    """One seed's batch order, learning curve and early stopping."""

    def __init__(self, seed: int, patience: int, decay: float, monitor: Monitor):
        self.random, self.patience, self.decay, self.monitor = np.random.default_rng(seed), patience, decay, monitor
        self.curve: list[dict[str, float]] = []
        self.best_score, self.best_epoch, self.best_weights = -np.inf, 0, list[np.ndarray]()
        self.step_count = self.epoch_rows = 0

    @property
    def has_converged(self) -> bool:
        return len(self.curve) - self.best_epoch >= self.patience

    def count_batches(self, epoch: Iterable[Batches]) -> Iterator[Batches]:
        is_active, row_count = not self.has_converged, 0
        for batches in epoch:
            self.step_count += len(batches.rows)
            row_count += len(batches.rows) * batches.rows.shape[1]
            yield batches
        self.epoch_rows = row_count if is_active else self.epoch_rows

    def record_epoch(self, model: keras.Model, loss: float, label: np.ndarray, risk: np.ndarray) -> None:
        validation_loss = np.logaddexp(0, np.where(label, -1, 1) * logit(risk)).mean()
        scores = {"loss": loss, "validation_loss": validation_loss, "validation_auroc": compute_auroc(label, risk)}
        self.curve.append({"epoch": len(self.curve) + 1, "steps": self.step_count, **scores})
        score = {"auroc": scores["validation_auroc"], "loss": -validation_loss}[self.monitor]
        if not score <= self.best_score:  # NaN counts as a gain
            self.best_score, self.best_epoch = score, len(self.curve)
            self.best_weights = model.get_weights()
        else:
            model.optimizer.learning_rate.assign(model.optimizer.learning_rate * self.decay)

    def to_network(self, build: Build) -> Network:
        stopped = "no gain on validation" if self.has_converged else "limit"
        record = {"rows": self.epoch_rows, "epochs": len(self.curve), "stopped": stopped}
        return Network(build, self.best_weights, pd.DataFrame(self.curve), record)


def train_networks(
    build: Build,
    table: np.ndarray,
    draw_epoch: Callable[[np.random.Generator], Iterable[Batches]],
    validate: Callable[[keras.Model], tuple[np.ndarray, np.ndarray]],
    epochs: int,
    seeds: Sequence[int],
    patience: int = 3,
    decay: float = 0.5,
    learning_rate: float | None = None,
    monitor: Monitor = "auroc",
) -> list[Network]:
    """Train a network for each of `seeds` on rows of `table`, and keep its weights with the best `monitor`.

    `validate` returns labels and risks after each epoch. An epoch with no gain multiplies the learning rate by `decay`,
    and `patience` such epochs in a row end the training. On a GPU with JAX the seeds train as one vectorized program,
    for which `draw_epoch` must give every seed the same sequence of shapes.
    """
    device_table, networks = copy_to_device(table), []
    for group in [seeds] if VECTORIZES_SEEDS else [[seed] for seed in seeds]:
        with _acquire_model(build, is_vectorized=len(group) > 1) as (model, train):
            members = []
            for seed in group:
                # Keras draws each initializer's and dropout's seed from Python's generator. `set_random_seed` would
                # also clear TensorFlow's kernel cache, so that every fit optimized its traced graphs again.
                python_random.seed(seed)
                members.append(_build_optimizer(build()))
                if learning_rate is not None:
                    members[-1].optimizer.learning_rate.assign(learning_rate)
            _copy_state(members[0], model)
            members = members if len(group) > 1 else [model]
            runs = [_TrainingRun(seed, patience, decay, monitor) for seed in group]
            while any(not run.has_converged and len(run.curve) < epochs for run in runs):
                for member in members:
                    member.reset_metrics()
                train(members, device_table, [run.count_batches(draw_epoch(run.random)) for run in runs])
                for run, member in zip(runs, members, strict=True):
                    if not run.has_converged:
                        _copy_state(member, model)  # only `model` has a traced prediction function
                        run.record_epoch(model, float(member.get_metrics_result()["loss"]), *validate(model))
                        _copy_state(model, member)
        networks += [run.to_network(build) for run in runs]
    return networks


def train_network(*arguments: Any, seed: int, **options: Any) -> Network:
    """Call `train_networks` with one seed."""
    return train_networks(*arguments, seeds=[seed], **options)[0]  # type: ignore[misc]


def draw_examples(
    x: np.ndarray | Windows,
    label: np.ndarray,
    batch_size: int,
    epoch_rows: int | None = None,
    positive_share: float | None = None,
) -> tuple[np.ndarray, Callable[[np.random.Generator], list[Batches]]]:
    """Return `table` and `draw_epoch`. An epoch has `epoch_rows` new draws, of which `positive_share` are positive."""
    label = np.asarray(label, bool)
    size = -(-min(epoch_rows or len(label), len(label)) // batch_size) * batch_size
    positive_count = round(size * (positive_share or label.mean())) if label.any() else 0
    classes = (np.flatnonzero(label), positive_count), (np.flatnonzero(~label), size - positive_count)

    def draw_epoch(random: np.random.Generator) -> list[Batches]:
        drawn = [np.resize(random.permutation(examples), count) for examples, count in classes]
        index = random.permutation(np.concatenate(drawn)).reshape(-1, batch_size)
        return [Batches(x.get_rows(index) if isinstance(x, Windows) else index, label[index, None])]

    return x.table if isinstance(x, Windows) else x, draw_epoch


def train_on_examples(
    build: Build,
    train: tuple[Any, np.ndarray],
    validation: tuple[Any, np.ndarray],
    epochs: int,
    batch_size: int,
    epoch_rows: int | None = None,
    positive_share: float | None = None,
    **options: Any,
) -> Network:
    """Call `train_network` on (inputs, labels) pairs, whose inputs are arrays or `Windows`."""

    def validate(model: keras.Model) -> tuple[np.ndarray, np.ndarray]:
        return validation[1], predict_in_batches(model, validation[0])

    examples = draw_examples(*train, batch_size, epoch_rows, positive_share)
    return train_network(build, *examples, validate, epochs, **options)

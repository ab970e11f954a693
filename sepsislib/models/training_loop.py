"""Run many of a Keras model's own training steps in one call, on rows of a table that stays on the device.

This is the only code that depends on the Keras backend.
"""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from sepsislib.core.keras_backend import keras

IS_JAX = keras.backend.backend() == "jax"


class Batches(NamedTuple):
    """Consecutive batches of one shape. The first axis of each array is the training step, and the second the batch."""

    rows: np.ndarray  # the model's input at a step is `table[rows[step]]`
    labels: np.ndarray
    weights: np.ndarray | None = None


def _pad_first_axis(array: np.ndarray) -> np.ndarray:
    """Pad to a power of two, as XLA compiles once for each shape."""
    padding = (1 << (len(array) - 1).bit_length()) - len(array)
    return np.pad(array, [(0, padding)] + [(0, 0)] * (array.ndim - 1)) if padding else array


def copy_to_device(table: np.ndarray) -> Any:
    table = np.ascontiguousarray(table, np.float32)
    return keras.ops.convert_to_tensor(_pad_first_axis(table) if IS_JAX else table)


def _cast_arrays(batches: Batches) -> list[np.ndarray]:
    """Cast to the device's types, and omit absent weights."""
    floats = [np.asarray(array, np.float32) for array in batches[1:] if array is not None]
    return [np.asarray(batches.rows, np.int32), *floats]


def _select_batch(table: Any, arrays: list[Any], step: Any) -> tuple[Any, ...]:
    rows, *targets = (array[step] for array in arrays)
    if keras.backend.backend() == "tensorflow":  # `ops.take` adds a pass over the indices, for negative ones
        import tensorflow as tf

        return tf.gather(table, rows), *targets
    return table[rows], *targets


def _get_state_groups(model: keras.Model) -> tuple[list[keras.Variable], ...]:
    """Return the variables in the order that Keras's JAX `train_step` takes."""
    return model.trainable_variables, model.non_trainable_variables, model.optimizer.variables, model.metrics_variables


def _compile_for_jax(model: keras.Model) -> Callable[[list[keras.Model], Any, list[Batches]], None]:
    import jax

    def run_steps(state: Any, table: Any, arrays: list[Any], step_count: Any) -> Any:
        def run_step(step: Any, state: Any) -> Any:
            return model.train_step(state, _select_batch(table, arrays, step))[1]

        return jax.lax.fori_loop(0, step_count, run_step, state)

    @jax.jit
    def run_stacked(states: list[Any], table: Any, arrays: list[Any], step_count: Any) -> list[Any]:
        if len(states) == 1:  # cuDNN's recurrent kernels cannot be vectorized
            return [run_steps(states[0], table, [array[0] for array in arrays], step_count)]
        stacked = jax.tree.map(lambda *values: jax.numpy.stack(values), *states)
        stacked = jax.vmap(run_steps, (0, None, 0, None))(stacked, table, arrays, step_count)
        return [jax.tree.map(lambda value, index=index: value[index], stacked) for index in range(len(states))]

    def train(models: list[keras.Model], table: Any, epochs: list[Any]) -> None:
        groups = [_get_state_groups(member) for member in models]
        states = [tuple([variable.value for variable in group] for group in member) for member in groups]
        for batches in zip(*epochs, strict=True):
            arrays = [
                np.stack(list(map(_pad_first_axis, column))) for column in zip(*map(_cast_arrays, batches), strict=True)
            ]
            states = run_stacked(states, table, arrays, len(batches[0].rows))
        for variable, value in zip(keras.tree.flatten(groups), jax.tree.leaves(states), strict=True):
            variable.assign(value)

    return train


def _compile_stateful(model: keras.Model) -> Callable[[list[keras.Model], Any, list[Any]], None]:
    @cache
    def trace(*shapes: tuple[int | None, ...]) -> Callable[..., Any]:
        import tensorflow as tf

        def run_steps(table: Any, *arrays: Any) -> Any:
            def run_step(step: Any) -> Any:
                model.train_step(_select_batch(table, list(arrays), step))
                return [step + 1]

            return tf.while_loop(lambda step: step < tf.shape(arrays[0])[0], run_step, [0], parallel_iterations=1)

        signature = [tf.TensorSpec(shape, "int32" if index == 1 else "float32") for index, shape in enumerate(shapes)]
        with warnings.catch_warnings():  # a one-step LSTM does not use its recurrent kernel
            warnings.filterwarnings("ignore", "Gradients do not exist")
            return tf.function(run_steps, autograph=False).get_concrete_function(*signature)

    def train(models: list[keras.Model], table: Any, epochs: list[Any]) -> None:
        (epoch,) = epochs
        for arrays in map(_cast_arrays, epoch):
            tensors = list(map(keras.ops.convert_to_tensor, arrays))
            if keras.backend.backend() != "tensorflow":
                for step in range(len(arrays[0])):
                    model.train_step(_select_batch(table, tensors, step))
                continue
            # One trace serves every table length and step count and, if the model takes any, every sequence length.
            free_axes = 3 if model.input_shape[1] is None else 1
            shapes = [(None,) * min(free_axes, array.ndim) + array.shape[free_axes:] for array in arrays]
            trace((None, *table.shape[1:]), *shapes)(table, *tensors)

    return train


def compile_training(model: keras.Model) -> Callable[[list[keras.Model], Any, list[Any]], None]:
    """Return `train(models, table, epochs)`, which trains each model on its own iterable of `Batches`.

    With JAX, `models` may be several of `model`'s architecture, whose batches have equal shapes, and they are trained
    as one vectorized program. With another backend it must be `[model]`.
    """
    return _compile_for_jax(model) if IS_JAX else _compile_stateful(model)

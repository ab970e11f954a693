"""A fused stack of convolutions along time, whose outputs, gradients and moving statistics equal the stock layers'.

The stack is blocks of a 2x1 `Conv2D`, `BatchNormalization` and `ReLU` on one input channel, then a 1x1 `Conv2D`. Saved
models hold stock layers. Only the trainer's copy of a model is fused.
"""

from collections import Counter
from functools import partial
from itertools import batched, pairwise
from typing import Any

from sepsislib.core.keras_backend import keras

ops, layers = keras.ops, keras.layers
Block = tuple[keras.layers.Conv2D, keras.layers.BatchNormalization]
MIN_SCALE = 1e-12  # keeps the division by a normalization's gamma finite
CONVOLUTION_OPTIONS: dict[str, Any] = {"strides": (1, 1), "padding": "valid", "data_format": "channels_last"}
CONVOLUTION_OPTIONS |= {"dilation_rate": (1, 1), "groups": 1, "activation": "linear"}
BLOCK_OPTIONS: list[tuple[type, dict[str, Any]]] = [
    (layers.Conv2D, CONVOLUTION_OPTIONS | {"kernel_size": (2, 1), "use_bias": False}),
    (layers.BatchNormalization, {"axis": -1, "center": True, "scale": True, "renorm": False, "trainable": True}),
    (layers.ReLU, {"max_value": None, "negative_slope": 0, "threshold": 0}),
]
OUTPUT_OPTIONS = (layers.Conv2D, CONVOLUTION_OPTIONS | {"kernel_size": (1, 1), "use_bias": True})


def _update_statistics(normalization: keras.Layer, mean: Any, variance: Any) -> Any:
    """Update the moving statistics, and return the inverse of the batch's standard deviation."""
    for moving, value in ((normalization.moving_mean, mean), (normalization.moving_variance, variance)):
        moving.assign(moving * normalization.momentum + value * (1 - normalization.momentum))
    return ops.rsqrt(variance + normalization.epsilon)


def _slice_steps(rows: Any, step_count: int, offset: int) -> Any:
    """Omit the last step of the time-major `rows` if `offset` is 0, or the first if it is 1."""
    # On TensorFlow the gradient of `split` is a copy, and that of a subscript is many times slower.
    parts = ops.split(ops.reshape(rows, (step_count, -1)), [1 if offset else step_count - 1])
    return ops.reshape(parts[offset], (-1, rows.shape[1]))


def _run_first_block(rows: Any, step_count: int, convolution: Any, normalization: Any) -> Any:
    """With one input channel, the batch statistics follow from the 2x2 covariance of consecutive steps."""
    pairs = ops.concatenate([_slice_steps(rows, step_count, offset) for offset in (0, 1)], axis=1)
    kernel, mean = ops.reshape(convolution.kernel, (2, -1)), ops.mean(pairs, axis=0, keepdims=True)
    pairs = pairs - mean
    covariance = ops.matmul(ops.transpose(pairs), pairs) / ops.cast(ops.shape(pairs)[0], pairs.dtype)
    variance = ops.sum(kernel * ops.matmul(covariance, kernel), axis=0)
    scale = normalization.gamma * _update_statistics(normalization, ops.matmul(mean, kernel)[0], variance)
    return ops.relu(ops.add(ops.matmul(pairs, kernel * scale), normalization.beta))


def _run_training(blocks: list[Block], output_layer: keras.Layer, inputs: Any) -> Any:
    """Convolve by matrix products on time-major rows, as oneDNN's gradient of a convolution's kernel is slow.

    As relu(s * z + b) = |s| * relu(sign(s) * z + b / |s|), a normalization's scale folds into the adjacent kernels.
    """
    _, step_count, width, _ = inputs.shape
    rows = _run_first_block(ops.reshape(ops.transpose(inputs, (1, 0, 2, 3)), (-1, 1)), step_count, *blocks[0])
    scale = ops.ones(rows.shape[1:])
    for index, (convolution, normalization) in enumerate(blocks[1:], 1):
        sign = ops.where(normalization.gamma < 0, -1.0, 1.0)
        kernels = ops.unstack(ops.squeeze(convolution.kernel, 1) * scale[:, None] * sign)
        earlier, later = (_slice_steps(ops.matmul(rows, kernels[tap]), step_count - index, tap) for tap in (0, 1))
        rows = earlier + later
        mean = ops.mean(rows, axis=0)
        variance = ops.mean(ops.square(rows), axis=0) - ops.square(mean)
        scale = (normalization.gamma * sign + MIN_SCALE) * _update_statistics(normalization, mean * sign, variance)
        rows = ops.relu(ops.add(rows, normalization.beta / scale - mean))
    rows = ops.add(ops.matmul(rows, output_layer.kernel[0, 0] * scale[:, None]), output_layer.bias)
    return ops.transpose(ops.reshape(rows, (step_count - len(blocks), -1, width, rows.shape[1])), (1, 0, 2, 3))


def _run_stack(blocks: list[Block], output_layer: keras.Layer, inputs: Any, training: bool = False, **_: Any) -> Any:
    if training:
        return _run_training(blocks, output_layer, inputs)
    for convolution, normalization in blocks:
        scale = normalization.gamma * ops.rsqrt(normalization.moving_variance + normalization.epsilon)
        bias = normalization.beta - normalization.moving_mean * scale
        inputs = ops.relu(ops.add(ops.conv(inputs, convolution.kernel * scale), bias))
    return ops.add(ops.conv(inputs, output_layer.kernel), output_layer.bias)


def _is_fusable(model: keras.Model, stack: list[keras.Layer]) -> bool:
    """Return whether `stack` has the supported layers and options, and no other operation reads from inside it."""
    expected = [*BLOCK_OPTIONS * (len(stack) // 3), OUTPUT_OPTIONS]
    if len(stack) < 4 or [type(layer) for layer in stack] != [layer_type for layer_type, _ in expected]:
        return False
    tensors = keras.tree.flatten([model.outputs, [operation.input for operation in model.operations]])
    reader_counts = Counter(map(id, tensors))
    return (
        all(options.items() <= layer.get_config().items() for layer, (_, options) in zip(stack, expected, strict=True))
        and all(
            first.output is second.input and reader_counts[id(first.output)] == 1 for first, second in pairwise(stack)
        )
        and None not in stack[0].input.shape[1:]
        and stack[0].input.shape[-1] == 1
    )


def fuse_convolutions(model: keras.Model) -> None:
    """Fuse, in place, the layers of `model` from its first `Conv2D` to its last, if they form a supported stack."""
    indices = [index for index, layer in enumerate(model.layers) if isinstance(layer, layers.Conv2D)]
    stack = model.layers[indices[0] : indices[-1] + 1] if indices else []
    if _is_fusable(model, stack):
        for layer in stack:
            layer.input_spec, layer.call = None, lambda inputs, **_: inputs
        blocks = [(convolution, normalization) for convolution, normalization, _ in batched(stack[:-1], 3, strict=True)]
        stack[1].call = partial(_run_stack, blocks, stack[-1])  # Keras passes `training` to a normalization

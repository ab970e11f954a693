"""Layers for sequences of any length that equal Keras's own, and are faster with TensorFlow on a CPU.

Each does its work in a few large matrix products. Only the trainer's copy of a model uses these.
"""

from collections.abc import Callable
from typing import Any

from sepsislib.core.keras_backend import DEVICE, keras
from sepsislib.models.recurrent import has_default_options

type Tensors = tuple[Any, ...]

ops, layers = keras.ops, keras.layers
DEFAULT_ACTIVATIONS = keras.activations.tanh, keras.activations.sigmoid


def _project(x: Any, kernel: Any, bias: Any) -> Any:
    """Apply a dense layer to a sequence as one two-dimensional product."""
    outputs = ops.matmul(ops.reshape(x, (-1, kernel.shape[0])), kernel) + bias
    return ops.reshape(outputs, (*ops.shape(x)[:2], kernel.shape[1]))


def _scan(advance: Callable[..., Tensors], initial: Tensors, *sequences: Any, reverse: bool = False) -> Tensors:
    """Stack the results of `advance(last_result, *inputs)` at each step of the time-major `sequences`."""

    def run_step(last_result: Tensors, step: Any) -> tuple[Tensors, Tensors]:
        result = advance(last_result, *(sequence[step] for sequence in sequences))
        return result, result

    # `ops.scan` cannot take several sequences of an unknown length, so it takes their indices.
    return ops.scan(run_step, initial, ops.arange(ops.shape(sequences[0])[0], dtype="int32"), reverse=reverse)[1]


def _delay(states: Any) -> Any:
    """Return each step's previous state, which is zero at the first step. Time is the first axis."""
    return ops.concatenate([ops.zeros_like(states[:1]), states[:-1]])


def _compute_kernel_gradient(previous_states: Any, gate_gradients: Any) -> Any:
    inputs, gradients = (ops.reshape(x, (-1, x.shape[-1])) for x in (previous_states, gate_gradients))
    return ops.matmul(ops.transpose(inputs), gradients)


def _run_lstm(projections: Any, kernel: Any) -> tuple[Any, Any]:
    """Return the states for time-major input `projections` and the recurrent `kernel`, and the gradient function."""

    def step_forward(previous: Tensors, projection: Any) -> Tensors:
        gates = ops.split(projection + ops.matmul(previous[0], kernel), 4, axis=1)
        input_gate, forget_gate, output_gate = (ops.sigmoid(gates[index]) for index in (0, 1, 3))
        candidate = ops.tanh(gates[2])
        carry = forget_gate * previous[1] + input_gate * candidate
        return output_gate * ops.tanh(carry), carry, input_gate, forget_gate, candidate, output_gate

    zeros = ops.zeros((ops.shape(projections)[1], kernel.shape[0]))
    states, carries, input_gate, forget_gate, candidate, output_gate = _scan(step_forward, (zeros,) * 6, projections)

    def compute_gradients(upstream: Any) -> tuple[Any, Any]:
        transposed_kernel, update = ops.transpose(kernel), input_gate * candidate
        carry_slopes = output_gate - states * ops.tanh(carries)
        gate_slopes = (
            update - update * input_gate,
            (carries - update) * (1 - forget_gate),
            input_gate - update * candidate,
            states - states * output_gate,
        )

        def step_backward(later: Tensors, state_gradient: Any, carry_slope: Any, forget: Any, *slopes: Any) -> Tensors:
            state_gradient += ops.matmul(later[0], transposed_kernel)
            carry_gradient = later[1] + state_gradient * carry_slope
            gates = [carry_gradient * slope for slope in slopes[:3]] + [state_gradient * slopes[3]]
            return ops.concatenate(gates, axis=1), carry_gradient * forget

        steps = upstream, carry_slopes, forget_gate, *gate_slopes
        gradients, _ = _scan(step_backward, (ops.zeros_like(projections[0]), zeros), *steps, reverse=True)
        return gradients, _compute_kernel_gradient(_delay(states), gradients)

    return states, compute_gradients


def _run_gru(projections: Any, kernel: Any, bias: Any) -> tuple[Any, Any]:
    """Like `_run_lstm`, with the recurrent `bias` of a GRU that resets after its product."""

    def step_forward(previous: Tensors, projection: Any) -> Tensors:
        recurrent = ops.split(ops.matmul(previous[0], kernel) + bias, 3, axis=1)
        inputs = ops.split(projection, 3, axis=1)
        update, reset = (ops.sigmoid(inputs[index] + recurrent[index]) for index in (0, 1))
        reset_product = reset * recurrent[2]
        candidate = ops.tanh(inputs[2] + reset_product)
        return candidate + update * (previous[0] - candidate), update, reset, reset_product, candidate

    zeros = ops.zeros((ops.shape(projections)[1], kernel.shape[0]))
    states, update, reset, reset_product, candidate = _scan(step_forward, (zeros,) * 5, projections)

    def compute_gradients(upstream: Any) -> tuple[Any, Any, Any]:
        transposed_kernel, candidate_share = ops.transpose(kernel), 1 - update
        candidate_slopes = candidate_share * (1 - ops.square(candidate))
        product_slopes = candidate_slopes * reset
        gate_slopes = (states - candidate) * candidate_share, (candidate_slopes - product_slopes) * reset_product

        def step_backward(later: Tensors, state_gradient: Any, update_gate: Any, *slopes: Any) -> Tensors:
            state_gradient += later[2] + ops.matmul(later[1], transposed_kernel)
            candidate_gradient, *gates = (state_gradient * slope for slope in slopes)
            return candidate_gradient, ops.concatenate(gates, axis=1), state_gradient * update_gate

        steps = upstream, update, candidate_slopes, *gate_slopes, product_slopes
        initial = zeros, ops.zeros_like(projections[0]), zeros
        candidate_gradients, recurrent, _ = _scan(step_backward, initial, *steps, reverse=True)
        gradients = ops.concatenate([*ops.split(recurrent, 3, axis=2)[:2], candidate_gradients], axis=2)
        return gradients, _compute_kernel_gradient(_delay(states), recurrent), ops.sum(recurrent, axis=(0, 1))

    return states, compute_gradients


class _Scanned:
    """Leaves only the product with the previous state inside the loop, in both the forward and the backward pass."""

    cell: Any

    def call(self, sequences: Any, initial_state: Any = None, mask: Any = None, training: bool = False) -> Any:
        if initial_state is not None or mask is not None:
            return super().call(sequences, initial_state, mask, training)  # type: ignore[misc]
        is_gru = isinstance(self, layers.GRU)
        bias, *recurrent_bias = ops.unstack(self.cell.bias) if is_gru else [self.cell.bias]
        projections = _project(ops.transpose(sequences, (1, 0, 2)), self.cell.kernel, bias)
        run_loop = ops.custom_gradient(_run_gru if is_gru else _run_lstm)
        states = run_loop(projections, ops.convert_to_tensor(self.cell.recurrent_kernel.value), *recurrent_bias)
        return ops.transpose(states, (1, 0, 2))


class ScannedLSTM(_Scanned, keras.layers.LSTM):
    pass


class ScannedGRU(_Scanned, keras.layers.GRU):
    pass


class MatmulConv1D(keras.layers.Conv1D):
    """A causal convolution as one product with the delayed copies of its input."""

    def call(self, inputs: Any) -> Any:
        lags = [index * self.dilation_rate[0] for index in range(self.kernel_size[0] - 1, 0, -1)]
        # Unlike indexing, `ops.slice` has a fast gradient.
        delayed = [ops.slice(ops.pad(inputs, [(0, 0), (lag, 0), (0, 0)]), (0, 0, 0), ops.shape(inputs)) for lag in lags]
        kernel = ops.reshape(self.kernel, (-1, self.filters))
        return self.activation(_project(ops.concatenate([*delayed, inputs], axis=2), kernel, self.bias))


def _has_supported_options(layer: keras.Layer) -> bool:
    if isinstance(layer, layers.Conv1D):
        options = layer.padding, layer.strides, layer.groups, layer.data_format
        return layer.use_bias and options == ("causal", (1,), 1, "channels_last")
    activations = layer.activation, layer.recurrent_activation
    is_whole_sequence = layer.return_sequences and not (layer.go_backwards or layer.unroll)
    return is_whole_sequence and has_default_options(layer) and activations == DEFAULT_ACTIVATIONS


def replace_sequence_layers(model: keras.Model) -> None:
    """Replace `model`'s layers in place. A GPU keeps cuDNN's kernels, and XLA optimizes the stock layers itself."""
    replacements = {layers.LSTM: ScannedLSTM, layers.GRU: ScannedGRU, layers.Conv1D: MatmulConv1D}
    if DEVICE == "cpu" and keras.backend.backend() == "tensorflow":
        for layer in model.layers:
            if type(layer) in replacements and _has_supported_options(layer):
                layer.__class__ = replacements[type(layer)]

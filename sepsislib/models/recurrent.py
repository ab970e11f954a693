"""Unrolled LSTM and GRU layers that equal Keras's own, without the arithmetic on their zero initial state.

Notebooks build stock layers, and saved models hold stock layers. Only the trainer's copy of a model uses these.
"""

from typing import Any

from sepsislib.core.keras_backend import keras

ops = keras.ops
MAX_UNROLLED_STEPS = 32  # tracing time grows with the step count


class _Unrolled:
    """Replaces the loop of a stock recurrent layer. Each gate has its own product, so no activation is sliced."""

    cell: Any
    go_backwards: bool
    return_sequences: bool

    def compute_states(self, steps: list[Any]) -> list[Any]:
        raise NotImplementedError

    def call(self, sequences: Any, initial_state: Any = None, mask: Any = None, training: bool = False) -> Any:
        if initial_state is not None or mask is not None:
            return super().call(sequences, initial_state, mask, training)  # type: ignore[misc]
        steps = ops.unstack(sequences, axis=1)
        states = self.compute_states(steps[::-1] if self.go_backwards else steps)
        return ops.stack(states, axis=1) if self.return_sequences else states[-1]


class UnrolledLSTM(_Unrolled, keras.layers.LSTM):
    def compute_states(self, steps: list[Any]) -> list[Any]:
        cell, activate, squash = self.cell, self.cell.activation, self.cell.recurrent_activation
        kernels, biases = ops.split(cell.kernel, 4, axis=1), ops.split(cell.bias, 4)
        # The forget gate (index 1) multiplies the zero initial carry, so the first step omits it.
        input_gate, candidate, output_gate = (ops.matmul(steps[0], kernels[gate]) + biases[gate] for gate in (0, 2, 3))
        carry = squash(input_gate) * activate(candidate)
        states = [squash(output_gate) * activate(carry)]
        if steps[1:]:
            kernels = ops.split(ops.concatenate([cell.kernel, cell.recurrent_kernel]), 4, axis=1)
        for step in steps[1:]:
            inputs = ops.concatenate([step, states[-1]], axis=1)
            input_gate, forget_gate, candidate, output_gate = (
                ops.matmul(inputs, kernel) + bias for kernel, bias in zip(kernels, biases, strict=True)
            )
            carry = squash(forget_gate) * carry + squash(input_gate) * activate(candidate)
            states.append(squash(output_gate) * activate(carry))
        return states


class UnrolledGRU(_Unrolled, keras.layers.GRU):
    def compute_states(self, steps: list[Any]) -> list[Any]:
        cell, activate, squash = self.cell, self.cell.activation, self.cell.recurrent_activation
        kernels, recurrent_kernels = ops.split(cell.kernel, 3, axis=1), ops.split(cell.recurrent_kernel, 3, axis=1)
        biases, recurrent_biases = (ops.split(bias, 3) for bias in ops.unstack(cell.bias))
        gate_biases = [biases[gate] + recurrent_biases[gate] for gate in (0, 1)]
        gate_kernels = [ops.concatenate([kernels[gate], recurrent_kernels[gate]]) for gate in (0, 1)]
        update, reset = (squash(ops.matmul(steps[0], kernels[gate]) + gate_biases[gate]) for gate in (0, 1))
        candidate = activate(ops.matmul(steps[0], kernels[2]) + biases[2] + reset * recurrent_biases[2])
        states = [candidate - update * candidate]
        for step in steps[1:]:
            inputs = ops.concatenate([step, states[-1]], axis=1)
            update, reset = (squash(ops.matmul(inputs, gate_kernels[gate]) + gate_biases[gate]) for gate in (0, 1))
            recurrent = ops.matmul(states[-1], recurrent_kernels[2]) + recurrent_biases[2]
            candidate = activate(ops.matmul(step, kernels[2]) + biases[2] + reset * recurrent)
            states.append(candidate + update * (states[-1] - candidate))
        return states


def unroll_layers(model: keras.Model, use_cudnn: bool = True) -> None:
    """Unroll, in place, each recurrent layer of `model` whose sequences have a fixed length of few steps."""
    replacements = {keras.layers.LSTM: UnrolledLSTM, keras.layers.GRU: UnrolledGRU}
    for outer in model.layers:
        is_bidirectional = isinstance(outer, keras.layers.Bidirectional)
        for layer in (outer.forward_layer, outer.backward_layer) if is_bidirectional else (outer,):
            if not isinstance(layer, keras.layers.RNN):
                continue
            step_count = keras.tree.flatten(outer.input)[0].shape[1]
            layer.unroll = step_count is not None and step_count <= MAX_UNROLLED_STEPS
            if layer.unroll or not use_cudnn:
                layer.use_cudnn = False
            if layer.unroll and type(layer) in replacements and _has_default_options(layer):
                layer.__class__ = replacements[type(layer)]


def _has_default_options(layer: keras.layers.RNN) -> bool:
    has_dropout = layer.cell.dropout or layer.cell.recurrent_dropout
    resets_after = getattr(layer.cell, "reset_after", True)
    return layer.cell.use_bias and resets_after and not (has_dropout or layer.stateful or layer.return_state)

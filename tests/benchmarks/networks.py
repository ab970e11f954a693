"""`python -m tests.benchmarks.networks`: check each network on this device against the CPU, and time its training.

It needs only Keras with a backend, NumPy and pandas. Each network is built by its notebook's own function, and learns
a planted signal in random inputs, with its notebook's batch shape. The baseline is Keras's `fit` with every default.
Times are wall times on a GPU, and processor times on a CPU, where both sides have one thread.
"""

import argparse
import ast
import json
import os
import subprocess
import sys
import time
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from sepsislib.core.keras_backend import DEVICE, keras
from sepsislib.metrics.ranking import compute_auroc
from sepsislib.models.networks import PREDICTION_BATCH_SIZE, Batches, Network, train_networks
from sepsislib.notebooks import find_notebooks, read_code_cells


class Specification(NamedTuple):
    notebook: str
    function: str
    arguments: tuple
    batch_size: int


NETWORKS = {
    "BiLSTM, 1 h": Specification("12", "build_bilstm", (1, 25, 130), 256),
    "BiLSTM, 6 h": Specification("12", "build_bilstm", (6, 25, 130), 256),
    "CNNBDLSTM": Specification("13", "build_cnn_bdlstm", (12,), 128),
    "CNN-LSTM": Specification("14", "build_cnn_lstm", (), 64),
    "MLP": Specification("44", "build_mlp", (413,), 256),
    "DFSP": Specification("15", "build_hybrid", (), 64),
    "GRU": Specification("17", "build_gru", (), 51),
    "causal convolution": Specification("17", "build_causal_convolution", (), 51),
    "causal transformer": Specification("17", "build_causal_transformer", (), 51),
}
SEQUENCE_HOURS = 40  # for the networks that take any length: about the mean stay
VALIDATION_SIZE = 256
CPU_ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu", "KERAS_TORCH_DEVICE": "cpu"}
read_clock = time.perf_counter if DEVICE == "gpu" else time.process_time


def get_defined_names(statement):
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {alias.asname or alias.name for alias in statement.names}
    targets = statement.targets if isinstance(statement, ast.Assign) else []
    return {node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)}


def load_builder(specification):
    """Execute only the statements of a notebook's model cells that its network's function needs."""
    required_names, statements = {specification.function}, []
    source = "\n".join(read_code_cells(*find_notebooks([specification.notebook]), "model"))
    for statement in reversed(ast.parse(source).body):
        if get_defined_names(statement) & required_names:
            if isinstance(statement, ast.ImportFrom):
                statement.names = [alias for alias in statement.names if (alias.asname or alias.name) in required_names]
            nodes = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
            has_scope = isinstance(statement, ast.FunctionDef | ast.ClassDef)
            local_names = {node.id for node in nodes if has_scope and isinstance(node.ctx, ast.Store)}
            local_names |= {node.arg for node in ast.walk(statement) if isinstance(node, ast.arg)}
            required_names |= {node.id for node in nodes} - local_names
            statements.insert(0, statement)
    namespace = {"__name__": "__main__"}
    exec(compile(ast.Module(statements, []), specification.notebook, "exec"), namespace)
    return partial(namespace[specification.function], *specification.arguments)


class Task:
    """Random inputs whose mean is higher in the positive class, and a network to learn that."""

    def __init__(self, name, step_count):
        self.build, self.batch_size = load_builder(NETWORKS[name]), NETWORKS[name].batch_size
        model, random = self.build(), np.random.default_rng(0)
        input_shape, output_shape = (
            [size or SEQUENCE_HOURS for size in shape[1:]] for shape in (model.input_shape, model.output_shape)
        )
        self.size = step_count * self.batch_size
        self.label = random.random(self.size + VALIDATION_SIZE) < 0.5
        self.x = 0.3 * random.standard_normal((len(self.label), *input_shape), np.float32)
        self.x[self.label] += 0.3
        # DFSP's last axis holds its risk and its features, and only the risk has a label.
        label_shape = output_shape if output_shape[-1] == 1 else output_shape[:-1]
        self.y = np.multiply.outer(self.label, np.ones(label_shape)).astype(np.float32)

    def predict_validation(self, model):
        risks = np.asarray(model.predict_on_batch(self.x[self.size :]))[..., 0]
        return self.label[self.size :], risks.reshape(VALIDATION_SIZE, -1)[:, -1]

    def train(self, epochs, seeds):
        """Return the time at the end of each epoch, and the networks, with the study's trainer."""
        times, start_time = [], read_clock()

        def draw_epoch(random):
            rows = random.permutation(self.size).reshape(-1, self.batch_size)
            return [Batches(rows, self.y[rows])]

        def validate(model):
            result = self.predict_validation(model)
            times.append(read_clock() - start_time)
            return result

        networks = train_networks(self.build, self.x, draw_epoch, validate, epochs, seeds, patience=epochs, decay=1)
        return times[len(seeds) - 1 :: len(seeds)], networks

    def train_with_defaults(self, epochs, seed):
        times, scores, start_time = [], [], read_clock()

        def validate(*_):
            scores.append(compute_auroc(*self.predict_validation(model)))
            times.append(read_clock() - start_time)

        keras.utils.set_random_seed(seed)
        model, callback = self.build(), keras.callbacks.LambdaCallback(on_epoch_end=validate)
        model.fit(self.x[: self.size], self.y[: self.size], self.batch_size, epochs, verbose=0, callbacks=[callback])
        return times, scores[-1]

    def time_prediction(self, network):
        """Return how many times as fast `network.predict` is as the stock model's `predict`, once both are traced."""
        x, seconds = self.x[np.arange(PREDICTION_BATCH_SIZE * 2) % len(self.x)], []
        for predict in (partial(network.model().predict, batch_size=512, verbose=0), network.predict):
            predict(x[:PREDICTION_BATCH_SIZE])
            start_time = read_clock()
            predict(x)
            seconds.append(read_clock() - start_time)
        return seconds[0] / seconds[1]

    def count_step_operations(self):
        """Count the floating-point operations in the products with weight matrices that one training step needs."""
        model = self.build()
        layers = [layer for layer in model.layers if any(weight.ndim > 1 for weight in layer.weights)]
        is_recurrent = [isinstance(layer, keras.layers.RNN | keras.layers.Bidirectional) for layer in layers]
        tensors = [
            layer.input if recurrent else layer.output for layer, recurrent in zip(layers, is_recurrent, strict=True)
        ]
        values, total = keras.tree.flatten(keras.Model(model.input, tensors)(self.x[: self.batch_size])), 0
        for layer, value in zip(layers, values, strict=True):
            for weight in (weight for weight in layer.weights if "kernel" in weight.name):
                positions, passes = np.prod(value.shape[:-1]), 2 if layer is layers[0] else 3
                if weight.name == "recurrent_kernel":  # the initial state is zero
                    positions, passes = positions - value.shape[0], 3
                total += 2 * passes * positions * np.prod(weight.shape)
        return int(total)


def get_final_auroc(network):
    return float(network.curve["validation_auroc"].iloc[-1])


def run_check(name):
    """Return a network's outputs with fixed weights, and its validation AUROC after a short training."""
    task, random = Task(name, step_count=25), np.random.default_rng(0)
    shapes = [weight.shape for weight in task.build().weights]
    # Vectors are positive, as some of them are variances.
    weights = [random.uniform(*((-0.1, 0.1) if len(shape) > 1 else (0.2, 1)), shape) for shape in shapes]
    risks = Network(task.build, weights, pd.DataFrame(), {}).run(task.predict_validation)[1]
    return {"outputs": risks.tolist(), "auroc": get_final_auroc(task.train(epochs=2, seeds=[0])[1][0])}


def compare_checks(name, actual, expected):
    """A GPU multiplies matrices at a lower precision, so the tolerances are wider than rounding."""
    np.testing.assert_allclose(actual["outputs"], expected["outputs"], atol=5e-3, err_msg=name)
    assert actual["auroc"] > 0.9 and abs(actual["auroc"] - expected["auroc"]) < 0.05, name
    error = np.abs(np.subtract(actual["outputs"], expected["outputs"])).max()
    return f"{name}: largest difference {error:.1e}; AUROC {actual['auroc']:.3f}, CPU {expected['auroc']:.3f}"


def start_check(names, environment):
    command = [sys.executable, "-m", "tests.benchmarks.networks", "--print-checks", "--only", *names]
    return subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.PIPE)


def read_check(process):
    output = process.communicate()[0]
    assert process.returncode == 0
    return json.loads(output.splitlines()[-1])


def measure_matrix_rate():
    """Return the device's best GFLOP/s on one large matrix product."""
    square, rates = keras.ops.ones((1024, 1024)), []
    for _ in range(10):
        start_time = read_clock()
        keras.ops.convert_to_numpy(keras.ops.matmul(square, square))
        rates.append(2 * 1024**3 / (read_clock() - start_time) / 1e9)
    return max(rates)


def time_network(name, step_count, epochs, set_size):
    """Time the baseline first. `Task` has already built the model once, so neither side pays for that first build."""
    task = Task(name, step_count)
    default_times, default_auroc = task.train_with_defaults(epochs, seed=0)
    times, (network,) = task.train(epochs, seeds=[0])
    trainer_auroc = get_final_auroc(network)
    step_ms, default_step_ms = (1e3 * np.median(np.diff(ends)) / step_count for ends in (times, default_times))
    row = {
        "network": name,
        "fit s": times[-1],
        "default fit s": default_times[-1],
        "fit ratio": default_times[-1] / times[-1],
    }
    row |= {"step ms": step_ms, "default step ms": default_step_ms, "step ratio": default_step_ms / step_ms}
    aurocs = [trainer_auroc]
    row["predict ratio"] = task.time_prediction(network)
    if DEVICE == "cpu":
        row["share of matrix rate"] = task.count_step_operations() / step_ms / 1e6 / measure_matrix_rate()
    if set_size > 1:
        set_times, networks = task.train(epochs, seeds=range(set_size))
        aurocs += map(get_final_auroc, networks)
        later_default_seconds = task.train_with_defaults(epochs, seed=1)[0][-1]  # stands for every fit after the first
        default_seconds = default_times[-1] + (set_size - 1) * later_default_seconds
        row |= {"set s": set_times[-1], "default set s": default_seconds, "set ratio": default_seconds / set_times[-1]}
    return row | {"lowest AUROC": min(aurocs), "default AUROC": default_auroc}


def main():
    on_gpu, parser = DEVICE == "gpu", argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=list(NETWORKS), choices=list(NETWORKS))
    parser.add_argument("--steps", type=int, default=200 if on_gpu else 40, help="training steps in an epoch")
    parser.add_argument("--epochs", type=int, default=10 if on_gpu else 5)
    parser.add_argument("--set-size", type=int, default=16 if on_gpu else 1, help="seeds trained as a set")
    parser.add_argument("--print-checks", action="store_true", help="only print the check's results, as JSON")
    options = parser.parse_args()
    if options.print_checks:
        print(json.dumps({name: run_check(name) for name in options.only} | {"device": DEVICE}))
        return
    print(f"Keras {keras.__version__} with {keras.backend.backend()} on the {DEVICE.upper()}", flush=True)
    if on_gpu:  # in other processes, so that the timings below start with nothing compiled
        processes = {name: [start_check([name], CPU_ENVIRONMENT), start_check([name], {})] for name in options.only}
        for name, pair in processes.items():
            expected, actual = map(read_check, pair)
            assert (expected["device"], actual["device"]) == ("cpu", "gpu")
            print(compare_checks(name, actual[name], expected[name]), flush=True)
    Task("MLP", 2).train_with_defaults(1, seed=0)  # loads the tracer, which the first side would otherwise pay for
    rows = []
    for name in options.only:
        rows.append(time_network(name, options.steps, options.epochs, options.set_size))
        print(pd.DataFrame(rows[-1:]).round(2).to_csv(sep="|", index=False, header=len(rows) == 1), end="", flush=True)


if __name__ == "__main__":
    main()

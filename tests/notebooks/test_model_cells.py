"""The notebooks' tagged cells, executed in isolation."""

import builtins
import dis
import subprocess
import sys
from types import CodeType, FunctionType

import cloudpickle
import pytest

from sepsislib.notebooks import find_notebooks, model_cells, read_code_cells

parametrize_model_notebooks = pytest.mark.parametrize(
    "path", [path for path in find_notebooks() if read_code_cells(path, "model")], ids=lambda path: path.stem
)


def iter_global_names(code):
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            yield instruction.argval
        elif isinstance(instruction.argval, CodeType):
            yield from iter_global_names(instruction.argval)


@pytest.mark.slow
@parametrize_model_notebooks
def test_model_cells_are_self_contained(path):
    code, namespace = compile("\n".join(read_code_cells(path, "model")), path.name, "exec"), {"__name__": "__main__"}
    exec(code, namespace)
    used = set(iter_global_names(code))
    assert used
    assert not used - set(namespace) - set(vars(builtins))


@pytest.mark.slow
def test_cache_keys_are_stable_across_processes():
    """An unstable key is safe, but would silently retrain every model on each run."""
    script = """
from sepsislib.notebooks import read_code_cells, find_notebooks, model_cells
from sepsislib.core.fingerprint import Fingerprint
for path in find_notebooks():
    for name, value in vars(model_cells(path.name[:2])).items():
        if getattr(value, "__module__", None) == "__main__":
            print(path.stem, name, Fingerprint(value).digest)
"""
    runs = [subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) for _ in range(2)]
    first, second = (run.communicate()[0].splitlines() for run in runs)
    assert len(first) > 100
    assert first == second


@pytest.mark.slow
@parametrize_model_notebooks
def test_every_model_can_be_sent_to_a_worker(path):
    """A worker has no notebook namespace, so each function must be pickled by value, with the globals that it loads."""
    namespace = vars(model_cells(path.name[:2]))
    definitions = {name: value for name, value in namespace.items() if getattr(value, "__module__", None) == "__main__"}
    copies = cloudpickle.loads(cloudpickle.dumps(definitions))
    functions = {name: copy for name, copy in copies.items() if isinstance(copy, FunctionType)}
    assert functions
    for name, copy in functions.items():
        assert copy is not definitions[name], name
        assert copy.__code__ == definitions[name].__code__, name
        assert set(iter_global_names(copy.__code__)) <= {*copy.__globals__, *vars(builtins)}, name

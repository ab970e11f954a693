"""The cache may recompute needlessly, but must never return a stale result."""

import importlib
import json
import os
import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest

from sepsislib import features
from sepsislib.core import code_version
from sepsislib.core.fingerprint import Fingerprint
from sepsislib.execution import jobs as jobs_module
from sepsislib.execution.jobs import Jobs
from sepsislib.models.recipes import RECIPES, TrainingConfig, fit_recipe

NOTEBOOK = '''
import enum, typing
import numpy as np
from sklearn.preprocessing import FunctionTransformer
RATE = 2
class Scale:
    WEIGHTS = np.array([1, 10])
    CHOSEN = {4, 5}
    def apply(self, x):
        return round(x * RATE, ndigits=1) + self.WEIGHTS.sum() + sum(self.CHOSEN)
class Pair(typing.NamedTuple):
    left: int
    def total(self):
        return self.left + 20
class Side(enum.Enum):
    LEFT = 30
class Slim:
    __slots__ = ("size",)
PAIR, SLIM, STEP = Pair(1), Slim(), FunctionTransformer(lambda x: x + 40)
SLIM.size = 50
def plot():
    return "blue"
def fit(x, power=1):
    """Words."""
    rest = PAIR.total() + Side.LEFT.value + STEP.transform(x) + SLIM.size
    return [Scale().apply(value) ** power for value in [x]][0] + rest
'''


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SEPSIS_CACHE", str(tmp_path / "cache"))


def load_fit(source):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return namespace["fit"]


@pytest.mark.parametrize(
    ("old", "new", "recomputes"),
    [
        ("Words.", "Other words.", False),
        ("def fit", "# A comment\n\ndef fit", False),
        ("blue", "red", False),
        ("RATE = 2", "RATE = 3", True),
        ("x * RATE", "x + RATE", True),
        ("power=1", "power=2", True),
        ("ndigits=1", "ndigits=2", True),
        ("[1, 10]", "[1, 11]", True),
        ("{4, 5}", "{4, 6}", True),
        ("left + 20", "left + 21", True),
        ("LEFT = 30", "LEFT = 31", True),
        ("x + 40", "x + 41", True),
        ("size = 50", "size = 51", True),
    ],
)
def test_only_reachable_code_invalidates_the_cache(old, new, recomputes):
    Jobs().call(load_fit(NOTEBOOK), x=5)
    jobs, changed = Jobs(), load_fit(NOTEBOOK.replace(old, new))
    assert jobs.call(changed, x=5) == changed(5)
    assert jobs.computed_count == recomputes


@pytest.fixture
def package(tmp_path, monkeypatch):
    """Create a user package, and yield a function that edits it as if between two runs."""
    directory = tmp_path / "lab_code"
    directory.mkdir()
    (directory / "__init__.py").touch()
    (directory / "model.py").write_text("def score():\n    from . import deep\n    return getattr(deep, 'RA' + 'TE')\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def unload_modules():
        for name in [name for name in sys.modules if name.startswith("lab_code")]:
            del sys.modules[name]
        importlib.invalidate_caches()

    def write_module(text, restart=True):
        (directory / "deep.py").write_text(text)
        if restart:
            unload_modules()

    write_module("RATE = 1\n")
    yield write_module
    unload_modules()


@pytest.mark.parametrize(
    "notebook",
    [
        "import lab_code.model\ndef fit(): return lab_code.model.score()",
        "from lab_code.model import score as fit",
        "def fit():\n    from lab_code.model import score\n    return score()",
        "def fit():\n    import lab_code.model as model\n    return model.score()",
        "import importlib\ndef fit(): return importlib.import_module('lab_code.model').score()",
    ],
)
def test_module_edit_invalidates_the_cache_for_every_import_style(package, notebook):
    jobs = Jobs()
    assert jobs.call(load_fit(notebook)) == 1
    package('"""Prose."""\n\n# A comment\nRATE = (1)\n')
    assert (jobs.call(load_fit(notebook)), jobs.computed_count) == (1, 1)
    package("RATE = 2\n")
    assert jobs.call(load_fit(notebook)) == 2


def test_stale_imported_code_is_not_cached_under_the_new_key(package):
    notebook = "import lab_code.deep\ndef fit(): return lab_code.deep.RATE"
    fit = load_fit(notebook)
    package("RATE = 2\n", restart=False)
    assert Jobs().call(fit) == 1
    package("RATE = 2\n")
    assert Jobs().call(load_fit(notebook)) == 2


@pytest.mark.slow
def test_workers_restart_after_a_module_edit(package):
    jobs, notebook = Jobs(2), "from lab_code.model import score as fit"
    assert jobs.call(load_fit(notebook)) == 1
    package("RATE = 2\n")
    assert jobs.call(load_fit(notebook)) == 2


def test_library_code_data_and_parameters_are_in_the_key(cohort, monkeypatch):
    def compute_key(cohort=cohort, rounds=5):
        return Fingerprint(fit_recipe, cohort, RECIPES["bedside"], TrainingConfig(rounds=rounds)).digest

    before, edited = compute_key(), replace(cohort, values=cohort.values.copy())
    assert compute_key(edited) == before
    edited.values.loc[7, "HR"] = 61.5
    assert len({before, compute_key(rounds=6), compute_key(edited)}) == 3
    monkeypatch.setattr(features, "_list_intermediate_widths", lambda hours: [])
    assert compute_key() != before


def test_fit_key_excludes_plotting_ingestion_and_cli_modules():
    modules = code_version.hash_reachable_modules(["sepsislib.models.baselines", "sepsislib.models.recipes"])[0]
    assert {"sepsislib.features", "sepsislib.models.tree_inference", "sepsislib.metrics.utility"} <= set(modules)
    assert not [name for name in modules if {"plots", "study", "ingestion", "cli"} & set(name.split("."))]
    # `as_noise` parses a DataFrame's ids and times with the export reader's modules, so those are in its key.
    modules = code_version.hash_reachable_modules(["sepsislib.protocols"])[0]
    assert not [name for name in modules if {"plots", "study", "reporting", "pipeline", "cli"} & set(name.split("."))]


def test_unhashable_object_disables_caching():
    lock, jobs = threading.Lock(), Jobs()
    assert [jobs.call(lambda: lock.locked()) for _ in range(2)] == [False, False]
    assert jobs.computed_count == 2


@pytest.mark.parametrize(
    "corrupt", [lambda entry: b"", lambda entry: entry[:-9], lambda entry: entry.replace(b"AA", b"AB")]
)
def test_corrupt_entry_is_recomputed(tmp_path, corrupt):
    jobs, fit = Jobs(), load_fit("def fit(): return 'A' * 50")
    jobs.call(fit)
    (entry,) = (tmp_path / "cache" / "fits").iterdir()
    entry.write_bytes(corrupt(entry.read_bytes()))
    assert [jobs.call(fit), jobs.call(fit), jobs.computed_count] == ["A" * 50, "A" * 50, 2]


def test_only_keras_fits_are_keyed_by_backend_and_device(monkeypatch):
    network = load_fit("def fit(use=False):\n    if use:\n        import keras\n    return 1")
    trees, jobs = load_fit("def fit(): return 1"), Jobs()
    for config in [("tensorflow", "cpu"), ("jax", "cpu"), ("jax", "gpu"), ("jax", "gpu")]:
        monkeypatch.setattr(jobs_module, "_get_keras_config", lambda config=config: config)
        jobs.call(network), jobs.call(trees)
    assert (jobs.computed_count, jobs.devices) == (4, {"cpu", "gpu"})


def test_library_in_user_site_packages_is_not_first_party(tmp_path):
    """Walking such a library as user code reaches objects that cannot be hashed."""
    directory = tmp_path / "lib" / f"python3.{sys.version_info.minor}" / "site-packages"
    directory.mkdir(parents=True)
    (directory / "fancy.py").write_text(
        "import threading\nLOCK = threading.Lock()\ndef work():\n    with LOCK: return 3\n"
    )
    script = "import fancy\nfrom sepsislib.execution.jobs import Jobs\njobs = Jobs()\n"
    script += "print([jobs.call(lambda: fancy.work()) for _ in 'ab'], jobs.computed_count)"
    paths = os.pathsep.join([str(directory), *sys.path])
    environment = os.environ | {"PYTHONUSERBASE": str(tmp_path), "PYTHONPATH": paths}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "[3, 3] 1\n"


def install_package(directory, name, editable=None):
    """Write the files of `pip install --target directory`. Hashing LOCK as user code would give a random key."""
    (directory / name).mkdir(exist_ok=True)
    (directory / name / "__init__.py").write_text(
        "import threading\nLOCK = threading.Lock()\ndef work():\n    with LOCK: return 3\n"
    )
    (directory / f"{name}_module.py").touch()
    dist_info = directory / f"{name}-1.0.dist-info"
    dist_info.mkdir()
    (dist_info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    (dist_info / "RECORD").write_text(f"../../bin/{name},,\n{name}/__init__.py,sha256=x,1\n{name}_module.py,,\n")
    if editable is not None:
        (dist_info / "direct_url.json").write_text(
            json.dumps({"url": "file:///src", "dir_info": {"editable": editable}})
        )
    return dist_info


@pytest.mark.parametrize(
    ("module", "expected"),
    [
        ("from_index", False),
        ("from_index.submodule", False),
        ("from_index_module", False),
        ("from_directory", False),
        ("editable_project", True),
        ("source_checkout", True),
        ("user_script", True),
    ],
)
def test_only_modules_owned_by_a_non_editable_distribution_are_libraries(tmp_path, monkeypatch, module, expected):
    install_package(tmp_path, "from_index")
    install_package(tmp_path, "from_directory", editable=False)
    install_package(tmp_path, "editable_project", editable=True)
    install_package(tmp_path, "source_checkout").rename(tmp_path / "source_checkout.egg-info")
    (tmp_path / "user_script.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert code_version.is_first_party(module) == expected


def test_library_on_pythonpath_is_keyed_by_version_and_user_module_by_source(tmp_path):
    def compute_key():
        script = "import user_model\nfrom sepsislib.core.fingerprint import Fingerprint\n"
        script += "print(Fingerprint(user_model.fit).digest)"
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
        return subprocess.check_output([sys.executable, "-B", "-c", script], env=environment)

    dist_info = install_package(tmp_path, "fancy")
    (tmp_path / "user_model.py").write_text("from fancy import work\ndef fit(): return work()\n")
    original_key = compute_key()
    assert compute_key() == original_key
    (dist_info / "METADATA").write_text("Metadata-Version: 2.1\nName: fancy\nVersion: 2.0\n")
    upgraded_key = compute_key()
    (tmp_path / "user_model.py").write_text("from fancy import work\ndef fit(): return work() + 1\n")
    assert len({original_key, upgraded_key, compute_key()}) == 3


def test_array_keys_differ_by_shape_and_dtype():
    arrays = (np.zeros(4), np.zeros((2, 2)), np.zeros(4, np.int64), np.zeros(0), np.array(["a"], object))
    assert len({Fingerprint(array).digest for array in arrays}) == len(arrays)

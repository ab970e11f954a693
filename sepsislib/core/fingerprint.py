"""The cache key of a computation: its arguments, its code and their transitive dependencies.

Notebook functions are hashed from memory, so an unsaved edit changes the key and unrelated cells do not. A reachable
first-party module is hashed whole, with its imports, and a library by version. An unhashable object gets a random key.
"""

import dis
import hashlib
import inspect
import sys
import uuid
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property, partial
from importlib import import_module, metadata
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple, get_args, get_origin

import numpy as np
import pandas as pd

from sepsislib.cohort import Cohort
from sepsislib.core.code_version import hash_reachable_modules, is_first_party, resolve_import

NUMERICAL_LIBRARIES = (
    *("numpy", "pandas", "scipy", "scikit-learn", "imbalanced-learn", "lightgbm", "xgboost", "xgboost-cpu"),
    *("miceforest", "tensorflow", "keras", "shap"),
)
PRIMITIVE_TYPES = (type(None), str, bytes, bool, int, float, range, slice)
GENERATED_MEMBERS = ("_abc_impl", "__repr__", "__annotate_func__")
_get_package_distributions = cache(metadata.packages_distributions)


@cache
def get_library_versions() -> dict[str, str]:
    versions = {name: dist.version for name in NUMERICAL_LIBRARIES for dist in metadata.distributions(name=name)}
    return {"python": f"{sys.version_info.major}.{sys.version_info.minor}", **versions}


@cache
def _get_installed_versions(package: str) -> list[str]:
    if package in sys.stdlib_module_names:
        return []
    versions = [distribution.version for distribution in metadata.distributions(name=package)]
    return sorted(set(versions or map(metadata.version, _get_package_distributions().get(package, []))))


class Bytecode(NamedTuple):
    text: str  # with no docstring, comment or line number
    globals: tuple[str, ...]
    attributes: tuple[str, ...]
    imports: tuple[str, ...]


def _iter_instructions(code: CodeType) -> Iterator[tuple[str, Any]]:
    yield "signature", (code.co_varnames, code.co_argcount, code.co_kwonlyargcount, code.co_exceptiontable)
    for instruction in dis.get_instructions(code):
        value = instruction.argval
        if isinstance(value, CodeType):
            yield from _iter_instructions(value)
        elif instruction.opname != "EXTENDED_ARG":
            yield instruction.opname, sorted(map(repr, value)) if isinstance(value, frozenset) else value


@cache
def _disassemble(code: CodeType, package: str) -> Bytecode:
    instructions = list(_iter_instructions(code))
    global_names = {
        value for name, value in instructions if name in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
    }
    attributes = {value for name, value in instructions if name in ("LOAD_ATTR", "IMPORT_FROM")}
    imports = []
    for (_, level), (_, names), (name, module) in zip(instructions, instructions[1:], instructions[2:], strict=False):
        if name == "IMPORT_NAME":
            imports += resolve_import(module, list(names or ()), level, package)
    if {"import_module", "__import__"} & (global_names | attributes):  # then any string constant may name a module
        imports += [value for name, value in instructions if name == "LOAD_CONST" and isinstance(value, str)]
    return Bytecode(repr(instructions), tuple(sorted(global_names)), tuple(sorted(attributes)), tuple(imports))


def _is_first_party_module(name: str | None) -> bool:
    """Return whether the module `name` is sepsislib's, a notebook's or the user's."""
    return name is None or name == "__main__" or name not in sys.modules or is_first_party(name)


def _is_first_party_definition(value: Any) -> bool:
    return isinstance(value, FunctionType | type) and _is_first_party_module(value.__module__)


class Fingerprint:
    def __init__(self, *values: Any):
        self.cohorts: list[Cohort] = []
        self._modules: set[str] = set()
        self._visited: dict[Any, tuple[int, Any]] = {}
        tokens = list(self._walk(values))
        self.module_digests, self.libraries = hash_reachable_modules(self._modules - {"__main__"})
        versions = {name: _get_installed_versions(name) for name in sorted(self.libraries)}
        parts = [*tokens, repr((self.module_digests, versions, get_library_versions()))]
        self.digest = hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()

    def _walk(self, value: Any, attributes: tuple[str, ...] = ()) -> Iterator[str]:
        """Yield the tokens that identify `value`. `attributes` are the names that its user may read from a module."""
        if type(value) in PRIMITIVE_TYPES or isinstance(value, np.generic):
            yield repr(value)
        elif (origin := get_origin(value)) is not None:  # a type hint, which an inner function's definition loads
            yield from self._walk((repr(origin), get_args(value)))
        elif type(value) in (list, tuple, dict, set, frozenset):
            yield from self._walk_items(value, attributes)
        elif isinstance(value, Cohort):
            self.cohorts.append(value)
            # `digest` is cached, so a CRC detects later in-place modification.
            arrays = (value.label, *(column.to_numpy() for _, column in value.values.items()))
            checksums = [zlib.crc32(np.ascontiguousarray(array).data) for array in arrays]
            yield repr((value.digest, list(value.values), checksums))
            yield from self._walk(type(value))
        elif isinstance(value, pd.DataFrame | pd.Series):
            table = pd.DataFrame(value)
            yield repr(list(table.dtypes.items()))
            yield hashlib.sha256(pd.util.hash_pandas_object(table).to_numpy().tobytes()).hexdigest()
        elif type(value) is np.ndarray and value.dtype.kind in "biuf":
            yield f"{value.dtype} {value.shape} {hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()}"
        elif isinstance(value, ModuleType):
            yield from self._walk_module(value, attributes)
        elif isinstance(value, partial):
            yield from self._walk((value.func, value.args, value.keywords))
        elif inspect.ismethod(value):
            yield from self._walk((value.__func__, value.__self__))
        elif isinstance(value, property | cached_property):
            yield from self._walk((value.fget, value.fset) if isinstance(value, property) else value.func)
        elif self._is_first_visit(id(value), value):
            yield from self._walk_definition(value)
        else:
            yield f"again {self._visited[id(value)][0]}"

    def _is_first_visit(self, key: Any, value: Any) -> bool:
        is_first = key not in self._visited
        self._visited.setdefault(key, (len(self._visited), value))  # the reference prevents reuse of its id
        return is_first

    def _walk_items(self, items: Any, attributes: tuple[str, ...] = ()) -> Iterator[str]:
        yield f"{type(items).__name__} of {len(items)}"
        ordered = sorted(items, key=repr) if isinstance(items, set | frozenset) else items
        for item in ordered.items() if isinstance(ordered, dict) else ordered:
            yield from self._walk(item, attributes)

    def _walk_module(self, module: ModuleType, attributes: tuple[str, ...]) -> Iterator[str]:
        """Hash the used `attributes` from memory too, because the file may have changed since the import."""
        yield module.__name__
        self._modules.add(module.__name__)
        if _is_first_party_module(module.__name__) and self._is_first_visit((id(module), attributes), module):
            yield from self._walk([getattr(module, name) for name in attributes if hasattr(module, name)], attributes)

    def _walk_definition(self, value: Any) -> Iterator[str]:
        is_definition = isinstance(value, FunctionType | type)
        if is_definition:
            self._modules.add(value.__module__ or "__main__")
        if hasattr(value, "__wrapped__") and not isinstance(value, type):
            yield from self._walk(value.__wrapped__)
            if not isinstance(value, FunctionType):
                return
        # A closure returned by a library's factory captures the factory's arguments.
        if isinstance(value, FunctionType) and (_is_first_party_definition(value) or "<locals>" in value.__qualname__):
            yield from self._walk_function(value)
        elif is_definition and not _is_first_party_module(value.__module__):
            yield f"{value.__module__}.{value.__qualname__}"
        elif isinstance(value, type):
            yield from self._walk((value.__bases__, _get_members(value)))
        elif _is_first_party_module(type(value).__module__) and not isinstance(value, str | int | float | np.ndarray):
            if isinstance(value, list | tuple | dict | set):  # such as a NamedTuple
                yield from self._walk_items(value)
            yield from self._walk((type(value), value.__getstate__()))
        else:
            yield self._hash_library_object(value)

    def _walk_function(self, function: FunctionType) -> Iterator[str]:
        code = _disassemble(function.__code__, function.__globals__.get("__package__") or "")
        yield code.text
        dependencies: list[Any] = [function.__defaults__, function.__kwdefaults__, vars(function)]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # an unbound variable
                dependencies.append(cell.cell_contents)
        # functools.wraps copies `__module__` to a wrapper, but its globals remain the library's.
        if _is_first_party_module(function.__globals__.get("__name__")):
            dependencies += [function.__globals__[name] for name in code.globals if name in function.__globals__]
            self._modules.update(code.imports)
            for name in filter(is_first_party, code.imports):
                with suppress(ImportError):
                    dependencies.append(import_module(name))
        yield from self._walk(dependencies, code.attributes)

    def _hash_library_object(self, value: Any) -> str:
        """Hash the pickle of `value`, walking first-party code in it, such as a function inside a Pipeline."""
        from joblib.hashing import NumpyHasher

        walk = self._walk

        class Hasher(NumpyHasher):
            def save(self, part: Any) -> None:
                should_walk = _is_first_party_definition(part) or isinstance(part, ModuleType | Cohort)
                super().save("\0".join(walk(part)) if should_walk else part)

        self._modules.add(type(value).__module__)
        try:
            return str(Hasher().hash(value))
        except Exception:
            return uuid.uuid4().hex


def _get_members(cls: type) -> dict[str, Any]:
    """Return the methods and attributes of `cls`, except those that Python generates."""
    members = {}
    for name, value in sorted(vars(cls).items()):
        is_slot = inspect.isdatadescriptor(value) and not isinstance(value, property)
        is_special = name.startswith("__") and not inspect.isfunction(inspect.unwrap(value))
        if not (is_slot or is_special or name in GENERATED_MEMBERS):
            members[name] = value
    return members

"""Save and load a model directory: model.json and LightGBM text files, with no pickle and no patient rows."""

import gzip
import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sepsislib import __version__
from sepsislib.cohort import Stays
from sepsislib.core.errors import InputError
from sepsislib.core.files import check_replaceable, read_versioned_json, write_atomically, write_text
from sepsislib.core.platforms import translate_import_errors
from sepsislib.metrics.calibration import Calibration
from sepsislib.models.ensemble import TARGETS, Blend, Ensemble, EnsembleMember
from sepsislib.models.extra_inputs import EXTRA_INPUTS
from sepsislib.models.feature_groups import FEATURE_GROUPS, build_empty_stay, build_feature_table

with translate_import_errors():
    import lightgbm

# Format 1 has one ensemble. Format 2 has weighted `components`, and may have extra inputs and `training.parents`.
FORMAT_VERSIONS = (1, 2)
TREE_FILE_GLOB = f"trees-{'[0-9a-f]' * 16}.txt.gz"
SHIPPED_MODEL_DIRECTORY = Path(__file__).parent / "bedside_model"


@dataclass
class Model:
    recipe: str
    ensemble: Ensemble | Blend
    calibration: Calibration
    threshold: float
    training: dict[str, Any]  # counts, credit, each variable's mean, standard deviation and rate, and `patients_seen`

    @property
    def extra_inputs(self) -> list[str]:
        return [group for group in self.ensemble.groups if group in EXTRA_INPUTS]

    def predict_risk(self, stays: Stays) -> np.ndarray:
        """Return risks rounded to the output precision, so that each alarm is consistent with the written risk."""
        return self.calibration(self.ensemble(stays)).round(7)


def _is_model_metadata(path: Path) -> bool:
    try:
        return {"format_version", "recipe", "calibration"} <= json.loads(path.read_bytes()).keys()
    except ValueError:  # truncated JSON: accept it if the directory contains tree files
        return any(path.parent.glob(TREE_FILE_GLOB))
    except AttributeError:
        return False


def check_output_directory(directory: Path) -> None:
    """Raise InputError unless `directory` is new or empty, or contains a model or the files of an interrupted save."""
    if not directory.exists():
        return
    if not directory.is_dir():
        raise InputError(f"The model output path {directory} is a file. Specify a new or empty directory.")
    metadata_path = directory / "model.json"
    check_replaceable(metadata_path)
    if metadata_path.exists():
        is_replaceable = _is_model_metadata(metadata_path)
    else:
        is_replaceable = all(path.match(TREE_FILE_GLOB) or path.name.startswith(".") for path in directory.iterdir())
    if not is_replaceable:
        raise InputError(f"{directory} exists and is not a sepsislib model directory. Specify a new or empty one.")


def _check_ensemble(ensemble: Ensemble) -> None:
    if not ensemble.members:
        raise ValueError("`members` is empty")
    if not all(member.target in TARGETS and 0 < member.weight < np.inf for member in ensemble.members):
        raise ValueError(f"each of `members` needs a positive `share` and a `target` from {', '.join(TARGETS)}")
    if unknown := set(ensemble.groups) - set(FEATURE_GROUPS):
        raise ValueError(f"sepsislib {__version__} has no feature groups named {', '.join(sorted(unknown))}")
    feature_count = build_feature_table(build_empty_stay(), ensemble.groups).shape[1]
    if any(member.booster.num_feature() != feature_count for member in ensemble.members):
        raise ValueError(f"`groups` give {feature_count} features, but the trees were trained on another number")


def _check_parameters(model: Model) -> None:
    """Raise ValueError unless `model` gives a risk that rises with its trees' output, and has a threshold in range."""
    weights, calibration = np.array([weight for weight, _ in model.ensemble.components]), model.calibration
    if not (np.isclose(weights.sum(), 1) and weights.min() > 0):
        raise ValueError("`components` need positive weights that sum to 1")
    for _, ensemble in model.ensemble.components:
        _check_ensemble(ensemble)
    if not (0 < calibration.slope < np.inf and np.isfinite(calibration.intercept)):
        raise ValueError("`calibration` needs a positive slope and a finite intercept")
    if not 0 <= model.threshold <= 1:
        raise ValueError(f"`threshold` is {model.threshold:g}, expected a risk between 0 and 1")
    if missing := {"patients", "hours", "measurements"} - model.training.keys():
        raise ValueError(f"`training` lacks {', '.join(sorted(missing))}")


def _write_ensemble(ensemble: Ensemble, directory: Path) -> dict[str, Any]:
    members = []
    for target, weight, booster in ensemble.members:
        text = booster.model_to_string().encode()
        file_name = f"trees-{hashlib.sha256(text).hexdigest()[:16]}.txt.gz"
        members.append({"target": target, "share": weight, "file": file_name})
        with write_atomically(directory / file_name) as temporary_path:
            temporary_path.write_bytes(gzip.compress(text, mtime=0))
    return {"groups": ensemble.groups, "members": members}


def _read_ensemble(metadata: dict[str, Any], directory: Path) -> Ensemble:
    members = []
    for member in metadata["members"]:
        text = gzip.decompress((directory / member["file"]).read_bytes())
        if hashlib.sha256(text).hexdigest()[:16] not in member["file"]:
            raise ValueError(f"{member['file']} does not match the SHA-256 digest in its name")
        members.append(EnsembleMember(member["target"], member["share"], lightgbm.Booster(model_str=text.decode())))
    return Ensemble(tuple(metadata["groups"]), members)


def save_model(model: Model, directory: Path) -> None:
    """Write content-addressed tree files and then replace model.json, so an existing model stays valid until then.

    The format is the lowest that describes `model`, so that earlier releases read a plain model and refuse any other.
    """
    check_output_directory(directory)
    _check_parameters(model)
    components: list[dict[str, Any]]
    components = [{"weight": weight} | _write_ensemble(part, directory) for weight, part in model.ensemble.components]
    is_plain = isinstance(model.ensemble, Ensemble) and not model.extra_inputs
    metadata = {
        "format_version": 1 if is_plain else 2,
        "sepsislib_version": __version__,  # absent before 0.2.0, so `load_model` must not require it
        "recipe": model.recipe,
        **({key: components[0][key] for key in ("groups", "members")} if is_plain else {"components": components}),
        "calibration": asdict(model.calibration),
        "threshold": model.threshold,
        "training": model.training,
    }
    write_text(directory / "model.json", json.dumps(metadata, indent=1, allow_nan=False) + "\n")
    used_paths = {directory / member["file"] for component in components for member in component["members"]}
    for stale_path in set(directory.glob(TREE_FILE_GLOB)) - used_paths:
        stale_path.unlink()


def load_model(directory: str | Path | None = None) -> Model:
    directory = Path(directory or SHIPPED_MODEL_DIRECTORY)
    metadata = read_versioned_json(directory / "model.json", *FORMAT_VERSIONS)
    try:
        ensemble = (
            _read_ensemble(metadata, directory)
            if metadata["format_version"] == 1
            else Blend([(part["weight"], _read_ensemble(part, directory)) for part in metadata["components"]])
        )
        calibration = Calibration(**metadata["calibration"])
        model = Model(metadata["recipe"], ensemble, calibration, float(metadata["threshold"]), metadata["training"])
        _check_parameters(model)
    except Exception as error:
        raise InputError(f"The model in {directory} is damaged ({error}). Copy or train it again.") from error
    return model


def resolve_model(source: Model | str | Path | None) -> Model:
    """Return `source` if it is a Model, and otherwise load it. None is the shipped model."""
    return source if isinstance(source, Model) else load_model(source)

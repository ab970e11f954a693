"""The negative control: random values with the same labels, times, missing cells and filling."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from sepsislib.audit.gaps import find_collinear, find_repeats, mask_imputed_constant
from sepsislib.audit.matching import find_distinctive_rows, find_shared_keys, hash_rows
from sepsislib.audit.panel import Panel, is_static
from sepsislib.audit.reading import check_columns, open_table, read_keys
from sepsislib.core.errors import InputError
from sepsislib.core.text import format_list
from sepsislib.splits import SEED


def draw_source_rows(values: np.ndarray, rows: np.ndarray, panel: Panel, random: np.random.Generator) -> np.ndarray:
    """Return, for every row, the row whose value replaces its own. Only `rows` are permuted.

    The values are assigned in the order of a normal draw per patient plus one per row. So the column keeps its
    distribution, and half of its variance identifies the patient, as a real baseline does.
    """
    noise = random.normal(size=panel.patient_count)[panel.patient[rows]] + random.normal(size=len(rows))
    source_rows = np.arange(len(values))
    source_rows[rows[np.argsort(noise)]] = rows[np.argsort(values[rows])]
    return source_rows


def permute_static(values: np.ndarray, panel: Panel, random: np.random.Generator) -> np.ndarray:
    """Permute one value per patient between the patients who have one."""
    by_patient = np.fmax.reduceat(values, panel.first_rows)
    is_known = ~np.isnan(by_patient)
    by_patient[is_known] = random.permutation(by_patient[is_known])
    return np.where(np.isnan(values), values, by_patient[panel.patient])


def randomize_unfilled(values: np.ndarray, panel: Panel, random: np.random.Generator) -> np.ndarray:
    """Randomize every non-missing cell independently of its neighbours."""
    return values[draw_source_rows(values, np.flatnonzero(~np.isnan(values)), panel, random)]


def randomize_filled(values: np.ndarray, panel: Panel, random: np.random.Generator) -> np.ndarray:
    """Randomize the measured cells, then repeat and interpolate them wherever `values` does."""
    masked = mask_imputed_constant(values)
    is_repeat, is_collinear = find_repeats(masked, panel), find_collinear(masked, panel)
    measured_rows = np.flatnonzero(~np.isnan(masked) & ~is_repeat & ~is_collinear)
    noise = values[draw_source_rows(masked, measured_rows, panel, random)]
    rows = np.arange(len(values))
    noise = noise[np.maximum.accumulate(np.where(is_repeat, 0, rows))]
    if is_collinear.any():
        knots = ~is_collinear & ~np.isnan(masked)
        noise[is_collinear] = np.interp(rows[is_collinear], rows[knots], noise[knots])
    return noise


def randomize_column(values: np.ndarray, panel: Panel, random: np.random.Generator) -> np.ndarray:
    return (permute_static if is_static(values, panel) else randomize_filled)(values, panel, random)


def randomize_features(panel: Panel, seed: int) -> pd.DataFrame:
    """Return noise for each feature. A copied row remains a copy, under any id, so that it leaks as it did."""
    random = np.random.default_rng(seed)
    columns = {name: randomize_column(values.to_numpy(), panel, random) for name, values in panel.features.items()}
    noise = pd.DataFrame(columns, index=panel.features.index, copy=False)
    hashes = hash_rows(panel.features)
    copies = np.flatnonzero(find_shared_keys(hashes, panel.patient) & find_distinctive_rows(panel.features))
    _, originals, groups = np.unique(hashes[copies], return_index=True, return_inverse=True)
    noise.iloc[copies] = noise.iloc[copies[originals[groups]]].to_numpy()
    return noise


def randomize_table(
    table: pd.DataFrame, id: str, time: str, label: str, keep: Sequence[str] = (), seed: int = SEED
) -> pd.DataFrame:
    """Return `table` with noise in every column but `id`, `time`, `label` and `keep`, in the same order and types."""
    kept_names = [id, time, label, *([keep] if isinstance(keep, str) else keep)]
    check_columns(list(table.columns), {"id": [id], "time": [time], "label": [label], "keep": kept_names[3:]}, "table")
    keys = read_keys(open_table(table[[id, time]], [id, time]), id, time)
    order = np.lexsort((keys.time, pd.factorize(keys.ids, sort=True)[0]))
    names = [name for name in table.columns if name not in kept_names]
    if not names:
        raise InputError(f"table has no column to randomize besides {format_list(map(str, kept_names))}.")
    encoded = {name: _encode_column(table[name]) for name in names}
    features = pd.DataFrame({name: values[order] for name, (values, _) in encoded.items()})
    panel = Panel(features, pd.factorize(keys.ids[order])[0], keys.time[order], np.zeros(len(table), bool))
    noise, result = randomize_features(panel, seed).iloc[np.argsort(order)], table.copy()
    for name, (_, categories) in encoded.items():
        values = noise[name].to_numpy()
        if categories is not None:
            values = categories.array.take(np.nan_to_num(values.round(), nan=-1).astype(int), allow_fill=True)
        result[name] = pd.Series(values, table.index).astype(table[name].dtype)
    return result


def _encode_column(column: pd.Series) -> tuple[np.ndarray, pd.Index | None]:
    """Return (floats, None), or for any other type (category codes with NaN for a missing cell, the categories)."""
    if pd.api.types.is_float_dtype(column):
        return column.to_numpy(np.float64, na_value=np.nan), None
    codes, categories = pd.factorize(column, sort=pd.api.types.is_numeric_dtype(column))
    return np.where(codes < 0, np.nan, codes), categories

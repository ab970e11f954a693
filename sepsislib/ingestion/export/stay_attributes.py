"""Accumulate per-stay attributes from rows in any order."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd

from sepsislib.core.errors import InputError
from sepsislib.ingestion.export.cells import Column, factorize_text, normalize_id

LOOKBACK_HOURS = 96  # hours before admission from which a person's rows belong to a stay


class IdEncoder(dict[str, int]):
    """Assigns each text an integer code, in order of first occurrence."""

    def __init__(self) -> None:
        super().__init__()
        self.texts: list[str] = []

    def __missing__(self, text: str) -> int:
        self[text] = len(self.texts)
        self.texts.append(text)
        return self[text]

    def encode(self, column: Column) -> np.ndarray:
        """Return each cell's code, or -1 if it is empty."""
        codes, texts = factorize_text(column)
        return np.array([self[text] if text else -1 for text in map(normalize_id, texts)], np.int32)[codes]


class StayAttributes:
    """The minimum and maximum of each attribute over each stay's rows."""

    def __init__(self) -> None:
        self.ids, self.persons, self.hospitals = IdEncoder(), IdEncoder(), IdEncoder()
        self._ranges: dict[str, np.ndarray] = defaultdict(lambda: np.empty((2, 0)))
        self._cells = np.zeros(0)

    def __contains__(self, name: str) -> bool:
        return bool(np.isfinite(self.get_min(name)).any())

    @contextmanager
    def check_new_ids(self, table_name: str) -> Iterator[None]:
        """Raise InputError if an id that the block adds is another spelling of an earlier id."""
        counts = [len(self.ids), len(self.persons)]
        yield
        for encoder, count in zip((self.ids, self.persons), counts, strict=True):
            keys = [text.lstrip("0").casefold() for text in encoder.texts] if count else []
            if matches := len({*keys[:count]} & {*keys[count:]}):
                problem = f"{matches:,} of its ids match those of another table but for leading zeros or letter case."
                raise InputError(f"{table_name}: {problem} Export ids as text, in one format.")

    def _get_range(self, name: str) -> np.ndarray:
        stored = self._ranges[name]
        if stored.shape[1] < len(self.ids):
            self._ranges[name] = np.hstack([stored, np.full((2, len(self.ids)), np.nan)])
        return self._ranges[name][:, : len(self.ids)]

    def get_min(self, name: str) -> np.ndarray:
        return self._get_range(name)[0]

    def get_max(self, name: str) -> np.ndarray:
        return self._get_range(name)[1]

    def get_start(self) -> np.ndarray:
        return np.where(np.isnan(self.get_min("admitted")), self.get_min("time"), self.get_min("admitted"))

    def record(self, name: str, stay: np.ndarray, values: np.ndarray, tolerance: float = np.inf) -> np.ndarray:
        """Update the ranges of `name`, and flag `values` that differ from another in their stay by over `tolerance`."""
        low, high = self._get_range(name)
        values = np.where(np.isinf(values), np.nan, values.astype(float))
        np.fmin.at(low, stay, values)
        np.fmax.at(high, stay, values)
        if tolerance == np.inf:
            return np.zeros(0, bool)
        return (values - low[stay] > tolerance) | (high[stay] - values > tolerance)

    def count_cells(self, stay: np.ndarray, per_row: int) -> None:
        counts = per_row * np.bincount(stay, minlength=len(self.ids)).astype(float)
        counts[: len(self._cells)] += self._cells
        self._cells = counts

    @property
    def cells(self) -> np.ndarray:
        return np.pad(self._cells, (0, len(self.ids) - len(self._cells)))

    def argsort_by_id(self, stay: np.ndarray) -> np.ndarray:
        """Return the permutation that sorts rows by stay id, as text."""
        present = np.flatnonzero(np.bincount(stay))
        rank = np.zeros(len(self.ids), np.int32)
        rank[sorted(present, key=self.ids.texts.__getitem__)] = np.arange(len(present))
        return np.argsort(rank[stay], kind="stable")

    def _list_person_stays(self) -> pd.DataFrame:
        stays = pd.DataFrame({"person": self.get_min("person_id"), "admitted": self.get_start()})
        stays["discharged"] = self.get_max("discharged")
        return stays.dropna(subset="person").rename_axis("stay").reset_index().sort_values(["admitted", "stay"])

    def flag_first_stays(self) -> np.ndarray:
        """Flag each person's first stay: the earliest or, without dates, the one with the lowest id."""
        stays = self._list_person_stays()
        stays = stays[np.isfinite(self.get_min("time"))[stays["stay"]] | stays["admitted"].notna()]
        has_dates = "admitted" in self or "utc_offset" in self
        stays = stays.assign(id=[self.ids.texts[index].zfill(30) for index in stays["stay"]])
        stays = stays.sort_values(["admitted", "id"] if has_dates else "id")
        return ~np.isin(np.arange(len(self.ids)), stays.loc[stays["person"].duplicated(), "stay"])

    def assign_stays(self, person: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return (row indices, stay indices) for rows keyed only by person.

        A timed row belongs to the current or imminent stay. An untimed row applies to all the person's stays.
        """
        rows = pd.DataFrame({"person": person.astype(float), "time": time}).rename_axis("row").reset_index()
        stays = self._list_person_stays()
        untimed = rows[rows["time"].isna()].merge(stays, on="person")
        stays = stays.dropna(subset="admitted")
        previous_end = stays.groupby("person")["discharged"].shift().fillna(stays["admitted"] - 24)
        starts = np.minimum(np.maximum(stays["admitted"] - LOOKBACK_HOURS, previous_end), stays["admitted"])
        starts = starts.where(stays["person"].duplicated(), -np.inf)
        timed_rows, windows = rows.dropna().sort_values("time"), stays.assign(time=starts).sort_values("time")
        timed = pd.merge_asof(timed_rows, windows, on="time", by="person").dropna(subset="stay")
        assigned = pd.concat([untimed, timed]).sort_values("row")
        return assigned["row"].to_numpy(), assigned["stay"].to_numpy(np.int32)

"""`Digest`: what a fit needs of some rows. Digests of different rows add up exactly."""

from collections import Counter
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from pcca import covariates as encoder
from pcca import dataset, limits
from pcca.dataset import Rows
from pcca.errors import InputError, listed
from pcca.inference import digest as core
from pcca.join import join
from pcca.standardise import Source

Key = tuple[str, str | None]
_SMALLEST_SHARED_GROUP = 5


@dataclass(frozen=True, eq=False, repr=False)
class Digest:
    """Counts, means and cross-products. Add digests with `+`, and pass one to `pcca.fit`.

    `keys` are the covariate columns: (name, None) for a number and (name, level) for every
    level of a category, since no chunk can know which will be the reference. `declared` gives the
    order of levels that the user fixed. `sample` is every `stride`-th row, for robust tests.
    """

    rows: core.Digest
    keys: tuple[Key, ...]
    declared: dict[str, list[str]]
    columns: dict[str, tuple[str, ...]]
    dropped: dict[str, int]
    sample: np.ndarray | None
    stride: int = 1

    @property
    def n_rows(self) -> int:
        return self.rows.n_rows

    def __repr__(self) -> str:
        return f"<pcca.Digest of {self.n_rows:,} rows of {listed(self.columns)}>"

    def __add__(self, other: "Digest") -> "Digest":
        if _names(self.columns) != _names(other.columns):
            odd = listed(
                sorted(
                    f"{view}: {column}"
                    for view, column in _names(self.columns) ^ _names(other.columns)
                )
            )
            raise InputError(f"only some chunks have the columns {odd}; give every chunk the same")
        kinds = [{(name, level is None) for name, level in one.keys} for one in (self, other)]
        if self.n_rows and other.n_rows and kinds[0] != kinds[1]:
            odd = listed(sorted({name for name, _ in kinds[0] ^ kinds[1]}))
            raise InputError(
                f"the covariates {odd} are numbers in some chunks and text, or absent, in others; "
                "correct any stray word, or declare them categorical"
            )
        keys = tuple(dict.fromkeys(self.keys + other.keys))
        a, b = self._arranged(keys, self.columns), other._arranged(keys, self.columns)
        sample, stride = None, max(a.stride, b.stride)
        if a.sample is not None and b.sample is not None:
            sample = np.concatenate(
                [a.sample[:: stride // a.stride], b.sample[:: stride // b.stride]]
            )
        declared = {
            n: _order(a.declared.get(n, []), b.declared.get(n, [])) for n in a.declared | b.declared
        }
        dropped = dict(Counter(a.dropped) + Counter(b.dropped))
        return Digest(
            core.combine(a.rows, b.rows), keys, declared, a.columns, dropped, sample, stride
        )._limited()

    def __radd__(self, other: object) -> "Digest":
        return self if other == 0 else NotImplemented  # so that sum() works

    def _arranged(self, keys: tuple[Key, ...], columns: dict[str, tuple[str, ...]]) -> "Digest":
        if keys == self.keys and list(columns.items()) == list(self.columns.items()):
            return self
        cells = [
            [(0, key) for key in k] + [(view, c) for view in v for c in v[view]]
            for k, v in [(self.keys, self.columns), (keys, columns)]
        ]
        position = {cell: j for j, cell in enumerate(cells[0])}
        index = np.array([position.get(cell, -1) for cell in cells[1]])
        sample = None if self.sample is None else core.take(self.sample, index)
        return replace(
            self, rows=self.rows.select(index), keys=keys, columns=columns, sample=sample
        )

    def _limited(self) -> "Digest":
        width = self.rows.loose.shape[1]
        limits.check_table(self.n_rows, width)
        limits.check_loose(self.rows.loose.size)
        sample, stride = self.sample, self.stride
        while sample is not None and len(sample) > max(limits.SAMPLED_CELLS // width, 4 * width):
            sample, stride = sample[::2].copy(), 2 * stride
        return replace(self, sample=sample, stride=stride)

    def finish(self) -> tuple[Source, Rows | None]:
        """Settle the categories, as `dataset.read` would have for all the rows at once."""
        names, levels = list(dict.fromkeys(name for name, _ in self.keys)), {}
        for name in names:
            if found := [level for own, level in self.keys if own == name and level is not None]:
                column = found
                if name in self.declared:
                    column = pd.Categorical(found, list(dict.fromkeys(self.declared[name] + found)))
                levels[name] = encoder.levels_of(pd.Series(column), name)
        keys = [
            (name, level)
            for name in names
            for level in ([*levels[name][1:]] if name in levels else [None])
        ]
        final, notes = self._arranged(tuple(keys), self.columns), dataset.drop_notes(self.dropped)
        named = {
            view: list(own) != list(map(str, range(len(own)))) for view, own in self.columns.items()
        }
        source = Source(final.rows, self.columns, named, encoder.plain(names, levels), None, notes)
        if final.sample is None:
            return source, None
        order = np.arange(len(final.sample))
        return source, Rows(final.sample, pd.RangeIndex(len(order)), order, self.stride == 1)

    def save(self, path: str | PathLike, *, rows: bool = False, overwrite: bool = True) -> None:
        """Write a file for `pcca.load_digest`. Without `rows`, refuse one that would show rows."""
        from pcca import archive

        packed = self.rows.packed
        if not rows:
            if len(self.rows.loose) or packed is None:
                raise InputError(
                    "this digest holds rows as they are, because they have gaps or are fewer than "
                    "the columns; use missing='drop' or fewer columns, or share them with rows=True"
                )
            counts = np.round((packed.origin + packed.offset) * packed.n_rows)
            if rare := [
                f"{n}: {v}"
                for (n, v), c in zip(self.keys, counts, strict=False)
                if v and c < _SMALLEST_SHARED_GROUP
            ]:
                raise InputError(
                    f"the categories {listed(rare)} have under {_SMALLEST_SHARED_GROUP} rows, "
                    "which their means would give away; merge them, or share them with rows=True"
                )
            packed = core.about_mean(packed)
        content = vars(self) | {
            "rows": self.rows._replace(packed=packed),
            "sample": self.sample if rows else None,
        }
        archive.write(path, "digest", content, overwrite)


def _order(a: list[str], b: list[str]) -> list[str]:
    """The user's order of levels if the chunks agree on one, and otherwise sorted."""
    return a or b if a == b or not (a and b) else sorted({*a, *b})


def _names(columns: dict[str, tuple[str, ...]]) -> set[tuple[str, str]]:
    return {(view, column) for view, own in columns.items() for column in own}


def load_digest(path: str | PathLike) -> Digest:
    """Open a digest that `Digest.save` wrote."""
    from pcca import archive

    content = archive.read(path, "digest")
    packed = content["rows"]["packed"]
    content["rows"] = core.Digest(packed and core.Moments(**packed), content["rows"]["loose"])
    content["keys"] = tuple(map(tuple, content["keys"]))
    content["columns"] = {view: tuple(own) for view, own in content["columns"].items()}
    return Digest(**content)


def digest_chunk(
    views: Any, covariates: Any, drop_incomplete: bool, aligned: bool = False
) -> Digest:
    """The digest of tables in memory. With `aligned`, they must have the same row labels."""
    joined = join(views, covariates, None)
    if aligned and any(position is not None for position in joined.positions.values()):
        raise InputError(
            "the tables' partitions hold different rows; join them into one data frame first"
        )
    keep, dropped = dataset.usable_rows(joined, joined.covariates, drop_incomplete, whole=False)
    frame = joined.covariates[keep]
    levels = encoder.learn(frame, None).levels if keep.any() else {}
    keys: list[Key] = []
    for name in frame if keep.any() else []:
        keys += [(name, level) for level in levels[name]] if name in levels else [(name, None)]
    # A blank reference level, which no row has, leaves every real level its own column.
    every_level = encoder.plain(list(frame), {name: ["", *own] for name, own in levels.items()})
    x = np.zeros((len(keep), len(keys)))
    if keep.any():
        x[keep] = every_level.encode(frame)
    declared = {
        n: encoder.declared_levels(frame[n]) for n in levels if frame[n].dtype == "category"
    }

    columns = {name: table.columns for name, table in joined.tables.items()}
    width = len(keys) + sum(map(len, columns.values()))
    limits.check_table(keep.sum(), width)
    stride = 1 << (limits.sampling_stride(keep.sum(), width) - 1).bit_length()
    rows, sample = dataset.one_pass(joined, x, np.flatnonzero(keep), stride)
    return Digest(rows, tuple(keys), declared, columns, dropped, sample, stride)._limited()

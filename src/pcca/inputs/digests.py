"""`Digest`: what a fit needs of some rows. Digests of different rows add up exactly."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import compress
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from pcca import limits
from pcca.errors import InputError, listed
from pcca.inference.data import digest as core
from pcca.inference.evidence.confounding import enough_rows
from pcca.inputs import covariates as encoder
from pcca.inputs import disclosure
from pcca.inputs.dataset import Settled, gather
from pcca.inputs.join import join
from pcca.inputs.source import Rows, Source

Key = tuple[str, str | None]


@dataclass(frozen=True, eq=False, repr=False)
class Digest:
    """Counts, means and cross-products. Add digests with `+`, and pass one to `pcca.fit`.

    `keys` are the covariate columns: (name, None) for a number and (name, level) for every
    level of a category, since no chunk can know which will be the reference. `declared` gives the
    order of levels that the user fixed.

    Packed rows leave a random `sample`, for the checks. `searched` is the finished source with any
    added terms, if the data could be read twice. Neither is saved, and a sum is not searched.
    """

    rows: core.Digest
    keys: tuple[Key, ...]
    declared: dict[str, list[str]]
    columns: dict[str, tuple[str, ...]]
    dropped: dict[str, int]
    sample: np.ndarray | None = None
    searched: Source | None = None

    @property
    def n_rows(self) -> int:
        return self.rows.n_rows

    def __repr__(self) -> str:
        return f"<pcca.Digest of {self.n_rows:,} rows of {listed(self.columns)}>"

    def __add__(self, other: "Digest") -> "Digest":
        if unshared := _names(self.columns) ^ _names(other.columns):
            odd = listed(f"{view}: {column}" for view, column in sorted(unshared))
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
        names = a.declared | b.declared
        declared = {n: _order(a.declared.get(n, []), b.declared.get(n, [])) for n in names}
        dropped = dict(Counter(a.dropped) + Counter(b.dropped))
        rows = core.combine(a.rows, b.rows)
        at_hand = all(own.sample is not None or not own.rows.packed for own in (a, b))
        sample = _sample(a, b) if rows.blocks and at_hand else None
        return Digest(rows, keys, declared, a.columns, dropped, sample)._checked()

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

    def _checked(self) -> "Digest":
        limits.check_table(self.n_rows, self.rows.loose.shape[1])
        limits.check_loose(self.rows.loose.size)
        return self

    def finish(self) -> Source:
        """Settle the categories, as `dataset.read` would have for all the rows at once."""
        names, levels = list(dict.fromkeys(name for name, _ in self.keys)), {}
        for name in names:
            if found := [level for own, level in self.keys if own == name and level is not None]:
                column = found
                if name in self.declared:
                    column = pd.Categorical(found, list(dict.fromkeys(self.declared[name] + found)))
                levels[name] = encoder.levels_of(pd.Series(column), name)
        kept = {name: [*levels[name][1:]] if name in levels else [None] for name in names}
        keys = tuple((name, level) for name in names for level in kept[name])
        final = self._arranged(keys, self.columns)
        named = {v: list(own) != list(map(str, range(len(own)))) for v, own in self.columns.items()}
        source = Source(
            final.rows, None, self.columns, named, encoder.plain(names, levels), self.dropped
        )
        if final.rows.packed or not self.n_rows:
            return source._replace(sample=final.sample)
        return source.holding(Rows.numbered(final.rows.loose)).sorted()

    def save(self, path: str | PathLike, *, rows: bool = False, overwrite: bool = True) -> None:
        """Write a file for `pcca.load_digest`. Without `rows`, refuse one that would show rows."""
        from pcca import archive

        saved = self.rows if rows and not self.rows.blocks else self.rows.total()
        if not rows:
            if len(saved.loose) or saved.pooled is None:
                raise InputError(
                    "this digest holds rows as they are, because they have gaps or are fewer than "
                    "the columns; use missing='drop' or fewer columns, or share them with rows=True"
                )
            self._check_nobody_stands_out(saved.pooled)
        content = {name: getattr(self, name) for name in ("keys", "declared", "columns", "dropped")}
        archive.write(path, "digest", content | {"rows": saved}, overwrite)

    def _check_nobody_stands_out(self, total: core.Moments) -> None:
        names = [f"{name}: {level}" if level else name for name, level in self.keys]
        if rare := list(compress(names, disclosure.rare_values(self.rows, len(names)))):
            raise InputError(
                f"the categories {listed(rare)} have under {disclosure.SMALLEST_GROUP} rows in or "
                "out of them, which their means would give away; merge them, leave them out, or "
                "share them with rows=True"
            )
        names += [f"{view}: {column}" for view, own in self.columns.items() for column in own]
        if telling := [names[j] for j in disclosure.telling_columns(self.rows, total)]:
            raise InputError(
                f"the columns {listed(telling)} single out a row, which their sums would give "
                "away; leave out that row or those columns, add rows, or share them with rows=True"
            )


def _sample(a: Digest, b: Digest) -> np.ndarray:
    """Of their rows together. The share that is wanted falls as rows come, so theirs suffice."""
    rng, size = np.random.default_rng(n_rows := a.n_rows + b.n_rows), enough_rows(n_rows)
    first, parts = rng.binomial(size, a.n_rows / n_rows), []
    for own, count in ((a, first), (b, size - first)):
        rows = own.rows.loose if own.sample is None else own.sample
        parts.append(rows[rng.choice(len(rows), min(count, len(rows)), replace=False)])
    return np.concatenate(parts)


def _order(a: list[str], b: list[str]) -> list[str]:
    """The user's order of levels if the chunks agree on one, and otherwise sorted."""
    return a or b if a == b or not (a and b) else sorted({*a, *b})


def _names(columns: dict[str, tuple[str, ...]]) -> set[tuple[str, str]]:
    return {(view, column) for view, own in columns.items() for column in own}


def digest_chunk(
    views: Any, covariates: Any, drop_incomplete: bool, settled: Settled | None = None
) -> Digest:
    """The digest of tables in memory. On a second reading its covariates are those that were
    `settled` by the first, and then the added terms."""
    joined = join(views, covariates, None)
    source = gather(joined, None, drop_incomplete, whole=False, settled=settled)
    frame, levels, columns = joined.covariates, source.encoding.levels, dict(source.columns)
    keys: list[Key] = []
    if settled:
        count = source.digest.loose.shape[1] - sum(map(len, columns.values()))
        return Digest(source.digest, tuple((str(j), None) for j in range(count)), {}, columns, {})
    for name in source.encoding.columns:
        keys += [(name, level) for level in levels[name][1:]] if name in levels else [(name, None)]
    ordered = [name for name in levels if frame[name].dtype == "category"]
    declared = {name: encoder.declared_levels(frame[name]) for name in ordered}
    sample = source.sample if source.digest.packed else None
    return Digest(source.digest, tuple(keys), declared, columns, source.dropped, sample)._checked()

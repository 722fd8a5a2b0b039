"""The rows that were read, with what the user declared of them."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import pandas as pd

from pcca.errors import RowNote, listed
from pcca.inference.data import sorting
from pcca.inference.data.digest import Digest
from pcca.inference.data.terms import Added
from pcca.inference.evidence import confounding
from pcca.inference.evidence.screens import places_in_groups
from pcca.inference.threads import threads_for
from pcca.inputs import codes
from pcca.inputs.covariates import Encoding
from pcca.inputs.structure import LABELS


class Rows(NamedTuple):
    """A private copy of the rows [X Y_1 ... Y_M], in the user's units.

    They are sorted by value, so that neither their order nor their labels can reach an estimate.
    `order` undoes that. `offsets` are the log exposures that the user gave, by view or for
    `structure.ALL`.
    """

    values: np.ndarray
    labels: pd.Index
    order: np.ndarray
    offsets: Mapping[str, np.ndarray] = {}

    @classmethod
    def numbered(cls, values: np.ndarray) -> "Rows":
        return cls(values, pd.RangeIndex(len(values)), np.arange(len(values)))

    def as_given(self) -> np.ndarray:
        return self.values[self.order]

    def offsets_as_given(self) -> dict[str, np.ndarray]:
        return {name: own[self.order] for name, own in self.offsets.items()}

    def subset(self, keep: np.ndarray) -> "Rows":
        """By a mask, or by positions in any order."""
        order, offsets = np.argsort(np.argsort(self.order)[keep]), self.offsets.items()
        return Rows(self.values[keep], self.labels[keep], order, {k: v[keep] for k, v in offsets})


class Source(NamedTuple):
    """Rows [X Y_1 ... Y_M] as a digest, with what their columns are.

    `rows` is None unless all are kept; a random `sample` of them may be at hand even so. `dropped`
    counts those left out for each fault. `structure` holds each kept row's groups, time or blocks,
    and its "place" in its table. Rows that are not kept may have been packed `in_time` order. Once
    `searched` for terms that would confound, the digest has any that were `added` after X. `read`
    tells what was joined.
    """

    digest: Digest
    rows: Rows | None
    columns: Mapping[str, tuple[str, ...]]
    named: Mapping[str, bool]
    encoding: Encoding
    dropped: dict[str, int]
    id_column: str | None = None
    notes: tuple[str, ...] = ()
    structure: Mapping[str, np.ndarray] = MappingProxyType({})
    added: Added | None = None
    searched: bool = False
    read: tuple[str, ...] = ()
    missing_values: codes.Codes = None
    from_digest: bool = False
    sample: np.ndarray | None = None
    in_time: bool = False

    def split(self, rows: np.ndarray) -> list[np.ndarray]:
        """The views' blocks of some rows."""
        widths = [len(self.encoding.names), *map(len, self.columns.values())]
        return np.split(rows, np.cumsum(widths[:-1]), axis=1)[1:]

    def holding(self, rows: Rows) -> "Source":
        whole = Digest(self.added.inserted(rows.values) if self.added else rows.values)
        return self._replace(digest=whole, rows=rows, sample=None)

    def subset(self, keep: np.ndarray) -> "Source":
        """Of the kept rows, with labels numbered from 0 as they first occur."""
        assert self.rows is not None
        known = {
            what: pd.factorize(own[keep])[0] if what in LABELS else own[keep]
            for what, own in self.structure.items()
        }
        return self.holding(self.rows.subset(keep))._replace(structure=known)

    def order_by_value(self, used: np.ndarray | None = None) -> np.ndarray:
        """By all the views' columns, or by those at the `used` positions."""
        assert self.rows is not None
        p, known = len(self.encoding.names), self.structure
        x, views = np.hsplit(self.rows.values, [p])
        names = [(view, column) for view, own in self.columns.items() for column in own]
        if used is not None:
            views, names = views[:, used], [names[j] for j in used]
        by_name = np.array(sorted(range(len(names)), key=names.__getitem__), int)
        others = [x[:, np.argsort(self.encoding.names)], *self.rows.offsets.values()]
        others += [known["time"]] if "time" in known else []
        labels = [known[what] for what in LABELS if what in known]
        return sorting.by_value(views, by_name, np.column_stack(others), labels)

    def sorted(self, used: np.ndarray | None = None) -> "Source":
        return self.subset(self.order_by_value(used))

    def named_rows(self, marked: np.ndarray) -> str:
        """For a message, in the order given."""
        assert self.rows is not None
        labels, order = self.rows.labels, self.rows.order
        unlabelled = labels.name is None and np.array_equal(labels, self.places())
        return listed(labels[order[marked[order]]], 10) + ", counting from 0" * unlabelled

    def without_gross(self, gross: np.ndarray) -> "Source":
        count = f"{gross.sum():,} row{'s' * int(gross.sum() > 1)}"
        note = RowNote.of(
            f"Dropped {count} far outside the rest{{}}.", f": {self.named_rows(gross)}"
        )
        return self.subset(~gross).sorted()._replace(notes=(*self.notes, note))

    def places(self) -> np.ndarray:
        """Of the kept rows in their table, counting those that were dropped."""
        assert self.rows is not None
        return self.structure.get("place", np.argsort(self.rows.order))

    def timed(self) -> "Source":
        """With the rows in time order as they were given, or each group's if there are groups."""
        if self.rows is None:
            return self._replace(in_time=True)
        time = self.places()
        if "groups" in self.structure:
            time = places_in_groups(self.structure["groups"], np.argsort(time))
        return self._replace(structure={**self.structure, "time": 1.0 * (time - time.min())})

    def with_terms(self, order: np.ndarray | None, working: list | None = None) -> "Source":
        """After a search, if it still needs one and has the rows. `order` puts them in time, and
        `working` values may stand for the views."""
        if self.searched or self.rows is None:
            return self
        values = self.rows.values
        some = confounding.some_rows(len(values))
        ys = [y[some] for y in working] if working else self.split(values[some])
        added = self.search(values[:, : len(self.encoding.names)], some, ys, order)
        return self._replace(added=added, searched=True).holding(self.rows)

    def search(
        self, x: np.ndarray, some: np.ndarray, ys: list[np.ndarray], order: np.ndarray | None
    ) -> Added | None:
        """`ys` are the views in `some` rows. Values too large to square are refused later."""
        if len(ys) < 2 or not all(
            np.fmax.reduce(np.abs(y), axis=None, initial=0) < 1e150 for y in ys
        ):
            return None
        groups = self.structure["groups"][some] if "groups" in self.structure else None
        order = None if order is None else np.argsort(np.argsort(order)[some])
        with threads_for(max(y.size for y in ys)):
            return confounding.choose(x, self.encoding.positions(), ys, some, groups, order)

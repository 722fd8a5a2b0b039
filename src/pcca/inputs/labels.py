"""What row labels name, and whether those of several tables name the same samples."""

import re
import unicodedata
from collections import Counter
from decimal import Decimal

import pandas as pd

from pcca.errors import InputError, RowNote, listed

ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|iid|eid)|id[\W_].*|(sample|subject|patient|participant|person|mouse|animal"
    r"|specimen|cell|barcode|case|record)[\W_]?(id|name|no|number|code)?)|.*[a-z](ID|Id)"
)
_NUMBER = re.compile(r"-?\d+(\.\d*)?")
_SEPARATOR = re.compile(r"(?<=[^\W_])[\s._-]+(?=[^\W_])")
_LETTER_MEETS_DIGIT = re.compile(r"(?<=\d) (?=\D)|(?<=\D) (?=\d)")


def counts_rows(index: pd.Index) -> bool:
    """pandas' default index says nothing of which sample a row is."""
    return index.name is None and index.dtype.kind in "iu" and _from_zero(index)


def _from_zero(index: pd.Index) -> bool:
    return index.equals(pd.RangeIndex(len(index)))


def may_count_rows(index: pd.Index) -> bool:
    """Also after a shuffle or a filter, or as the text that AnnData makes of it."""
    return index.nlevels == 1 and index.name is None and (0 in index or "0" in index)


def key(label: object) -> str:
    """What is left of a label whatever a spreadsheet, R or a typist did to it."""
    text = unicodedata.normalize("NFKC", str(label)).casefold().strip()
    text = re.sub(r"^x(?=\d)", "", text)
    if _NUMBER.fullmatch(text):
        return f"{Decimal(text).normalize():f}" if "." in text else str(int(text))
    text = _LETTER_MEETS_DIGIT.sub("", _SEPARATOR.sub(" ", text))
    return re.sub(r"(?<!\d)0+(?=\d)", "", text)


def reconcile(known: dict[str, pd.Index]) -> tuple[dict[str, pd.Index], list[str]]:
    """The tables' labels, each spelt as it first was; and notes on those that changed."""
    for what, index in known.items():
        check(what, index)
    _refuse_row_numbers(known)
    (first, seen), *rest = known.items()
    out = {first: seen}
    notes: list[str] = []
    for what, index in rest:
        if not index.equals(seen):
            if spelling := _spellings(what, index, seen):
                own, theirs = next(iter(spelling.items()))
                text = f"Matched {len(spelling):,} ids of {what} that are only spelt differently"
                notes.append(RowNote.of(text + "{}.", f", such as {own!r} with {theirs!r}"))
                index = pd.Index([spelling.get(label, label) for label in index], name=index.name)
            seen = union(seen, index)
        out[what] = index
    return out, notes


def union(a: pd.Index, b: pd.Index) -> pd.Index:
    new = b[:0] if b.equals(a) else b[~b.isin(a)]
    if getattr(a, "tz", None) and getattr(new, "tz", None):
        new = new.tz_convert(a.tz)
    return a.append(new) if len(new) else a


def check(what: str, index: pd.Index) -> None:
    if index.nlevels == 1 and index.hasnans:
        raise InputError(f"{what} has rows without a label; label or remove them")
    if index.has_duplicates:
        twice = listed(index[index.duplicated()].unique())
        raise InputError(f"{what} has several rows labelled {twice}; give each row its own label")


def _refuse_row_numbers(known: dict[str, pd.Index]) -> None:
    """Row numbers start at 0 and ids seldom do, so joining them shifts every row."""
    numeric = {what: i for what, i in known.items() if i.dtype.kind in "iuf" and len(i)}
    if not (counting := [what for what, index in numeric.items() if may_count_rows(index)]):
        return
    longest = max(counting, key=lambda what: numeric[what].max())
    default = any(counts_rows(numeric[what]) for what in counting)
    for what, index in numeric.items():
        if what in counting or _from_zero(index):
            continue
        if index.name is None:
            foreign = default and (index.max() > numeric[longest].max() or index.min() < 0)
        else:
            foreign = default or 0 not in index
        if foreign:
            raise InputError(
                f"{longest} has only pandas' row numbers ({listed(numeric[longest][:3])}), where "
                f"{what} has ids ({listed(index[:3])}); index both by the id, under one name, or "
                "match them by position with reset_index(drop=True)"
            )


def _spellings(what: str, index: pd.Index, seen: pd.Index) -> dict[object, object]:
    """For labels that match none exactly, those that they match but for spelling."""
    pair = (index, seen)
    if len({getattr(i, "tz", None) is None for i in pair if i.dtype.kind == "M"}) > 1:
        raise InputError(
            f"of {what} and the other tables, only some have a time zone; give each its own "
            "with tz_localize"
        )
    kinds = {i.dtype.kind for i in pair}
    if "O" not in kinds or any(i.nlevels > 1 for i in pair):
        return {}
    if may_count_rows(index) != may_count_rows(seen):
        return {}
    own, theirs = index[~index.isin(seen)], seen[~seen.isin(index)]
    if own.empty or theirs.empty:
        return {}
    ours, others = ({label: key(label) for label in side.tolist()} for side in (own, theirs))
    here, there = Counter(ours.values()), Counter(others.values())
    if clash := next((k for k in here if here[k] * there[k] > 1), None):
        a, b = ([label for label in side if side[label] == clash] for side in (ours, others))
        raise InputError(
            f"{what} has {listed(a)} where the other tables have {listed(b)}, which differ only "
            "in spelling and do not pair off; spell each sample's id one way"
        )
    if any(side.map(key).has_duplicates for side in pair):
        return {}  # a table has both 1.1 and 1.10, say, so spelling tells samples apart
    by_key = {k: label for label, k in others.items()}
    return {label: by_key[k] for label, k in ours.items() if k in by_key}

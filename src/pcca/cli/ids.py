"""Finding each file's sample ids, and turning transposed and long tables to a row a sample."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

import pandas as pd

from pcca.errors import InputError, RowNote, listed
from pcca.inputs.cells import is_number
from pcca.inputs.codes import numeric_if_possible
from pcca.inputs.files import Sheet
from pcca.inputs.labels import ID_NAME, key
from pcca.inputs.margins import FEATURE_NAME
from pcca.inputs.tables import TRUTHS
from pcca.inputs.typed import UNNAMED

HEADER = ""  # in place of a column's name, where the ids are the header
_MOST = 0.5  # of the shorter list: two lists of ids that share more are of the same samples
_NEARLY_ALL = 0.9  # which measurements that are whole and distinct do not reach by chance


def _keys(labels: Iterable[object]) -> set[str]:
    return set(map(key, pd.Series(list(labels), dtype=object).dropna().unique()))


def _overlap(ours: set, theirs: set) -> float:
    return len(ours & theirs) / max(min(len(ours), len(theirs)), 1)


def _counts(labels: pd.Series) -> bool:
    return any(labels.tolist() == [str(i + s) for i in range(len(labels))] for s in (0, 1))


def _find(sheet: Sheet, names: Iterable[str]) -> str | None:
    own = {name.casefold(): name for name in [*sheet.row_numbers, *sheet.table]}
    found = (n if n in sheet.table else own.get(n.casefold()) for n in names)
    return next(filter(None, found), None)


def _text_columns(sheet: Sheet) -> list[str]:
    return [name for name, kind in sheet.table.dtypes.items() if kind.kind in "OM"]


def _candidates(sheet: Sheet) -> list[str]:
    """Columns that may be ids, the likeliest first. A number needs a name or zeros to be one."""
    named = [name for name in sheet.table if ID_NAME.fullmatch(name)]
    first = sheet.table.columns[0]
    padded = [first] if sheet.text(first).str.fullmatch(r"0\d+", na=False).any() else []
    shuffled = [name for name in sheet.row_numbers if not _counts(sheet.text(name))]
    return list(dict.fromkeys([*named, *padded, *_text_columns(sheet), *shuffled]))


def _locate(sheet: Sheet, keys: set[str]) -> str | None:
    """Where a table has these ids. Small whole numbers would match anything that counts."""
    columns = {name: sheet.text(name) for name in _candidates(sheet)}
    shares = {
        name: share
        for name, labels in columns.items()
        if len(own := _keys(labels)) > _MOST * min(len(labels), len(keys))
        and (share := _overlap(keys, own)) > _MOST
    }
    if all(map(FEATURE_NAME.fullmatch, shares)):
        header = _keys(sheet.table.select_dtypes("number"))
        # Columns that are merely numbered have the names of the first few numbered samples.
        whole = len(keys) if all(map(str.isdigit, keys)) else min(len(keys), len(header))
        if len(keys & header) > max(_MOST * whole, 2):
            return HEADER
    best = [name for name in shares if shares[name] == max(shares.values())]
    return best[0] if best and all(columns[n].equals(columns[best[0]]) for n in best) else None


def _spread(sheets: dict[str, Sheet], known: dict[str, str]) -> dict[str, str] | None:
    """Every table's id, from the values of those that are known."""
    file, name = next(iter(known.items()))
    keys = _keys(sheets[file].text(name) if name else sheets[file].table.columns[1:])
    found = {f: known[f] if f in known else _locate(sheet, keys) for f, sheet in sheets.items()}
    return None if None in found.values() else {f: str(name) for f, name in found.items()}


def _with(sheets: dict[str, Sheet], names: list[str]) -> dict[str, str]:
    return {file: name for file, sheet in sheets.items() if (name := _find(sheet, names))}


def choose(
    sheets: dict[str, Sheet], names: list[str], usual: str | None, settled: dict[str, str]
) -> dict[str, str]:
    """Each table's id column: one of the names given, or else the one that the tables share."""
    known = _with(sheets, names or list(filter(None, [usual]))) | settled
    if known and (found := _spread(sheets, known)):
        return found
    if names or settled:
        file = next(file for file in sheets if file not in known)
        raise InputError(
            f"{file!r} has no id column {listed(names) or 'to match the others'}; "
            f"it has {listed(sheets[file].table)}. "
            "Give --id a name for each file, as in --id id,SampleID"
        )
    return _guess(sheets) if len(sheets) > 1 else {}


def _pairs_rows(sheets: dict[str, Sheet], known: dict[str, str]) -> bool:
    """Whether these columns name each row once, and mostly the same ones, without just counting."""
    columns = [sheets[file].text(name) for file, name in known.items()]
    if not all(column.is_unique for column in columns) or all(map(_counts, columns)):
        return False
    first, *rest = map(_keys, columns)
    return all(_overlap(first, keys) > _MOST for keys in rest)


def _pairing(sheets: dict[str, Sheet], known: dict[str, str]) -> tuple:
    first, *rest = (sheets[file].text(name).map(key) for file, name in known.items())
    places = ({label: at for at, label in enumerate(labels)} for labels in rest)
    return tuple(tuple(map(own.get, first)) for own in places)


def _numbered(sheets: dict[str, Sheet]) -> dict[str, str] | None:
    """Whole numbers that every file has once each are ids, whatever their names."""

    def whole(sheet: Sheet) -> dict[str, set[float]]:
        table = sheet.table.select_dtypes("number")
        table = table.loc[:, (table % 1 == 0).all() & (table.nunique() == len(table))]
        # Ranks run from 1 to the number of rows, whatever is ranked.
        return {name: set(own) for name, own in table.items() if own.max() > len(own)}

    columns = {file: whole(sheet) for file, sheet in sheets.items()}
    for ids in next(iter(columns.values())).values():
        found = {
            file: name
            for file, own in columns.items()
            for name, values in own.items()
            if _overlap(ids, values) > _NEARLY_ALL
        }
        if len(found) == len(sheets):
            return found
    return None


def _guess(sheets: dict[str, Sheet]) -> dict[str, str]:
    firsts = {file: sheet.table.columns[0] for file, sheet in sheets.items()}
    of_features = [file for file, name in firsts.items() if FEATURE_NAME.fullmatch(name)]
    options = [(f, name) for f in sheets if f not in of_features for name in _candidates(sheets[f])]
    options = [(f, name) for f, name in options if sheets[f].text(name).dropna().is_unique]
    same_first = len({name.casefold() for name in firsts.values()}) == 1 and (
        UNNAMED not in firsts.values()
    )
    if len(of_features) == len(sheets) and (found := _spread(sheets, {of_features[0]: HEADER})):
        if _spread(sheets, {of_features[0]: firsts[of_features[0]]}):
            raise InputError(
                "the files share the names of both their rows and their columns; pass "
                "--transposed with their names if samples are in columns, or else --id"
            )
        return found
    shared = [known for _, name in options if len(known := _with(sheets, [name])) == len(sheets)]
    shared = [known for known in shared if UNNAMED not in known.values()]
    rivals = [known for known in [firsts] * same_first + shared if _pairs_rows(sheets, known)]
    if len({_pairing(sheets, known) for known in rivals}) > 1:
        names = listed(dict.fromkeys(next(iter(known.values())) for known in rivals))
        raise InputError(f"the columns {names} would join the files differently; choose with --id")
    if rivals:
        return rivals[0]
    for known in shared:
        if all(ID_NAME.fullmatch(n) and sheets[f].text(n).is_unique for f, n in known.items()):
            return known
    starts = [sheets[file].text(name) for file, name in firsts.items()]
    if same_first and any(s.is_unique for s in starts) and not all(map(_counts, starts)):
        return firsts
    if shared:
        return shared[0]
    for file, name in options:
        found = _spread(sheets, {file: name} if name == UNNAMED else _with(sheets, [name]))
        # The match must hold from every side, or another column could be the id just as well.
        if found and all(_spread(sheets, {f: n}) for f, n in found.items() if n and n != UNNAMED):
            return found
    if same_first:
        return firsts
    if found := _numbered(sheets):
        return found
    # Row numbers join only files that have nothing better, and that count alike.
    counters = [sheet.text(UNNAMED) for sheet in sheets.values() if _find(sheet, [UNNAMED])]
    has_ids = {file for file, name in options if ID_NAME.fullmatch(name)}
    if len(counters) == len(sheets) and len(has_ids) < 2:
        plain = [labels for labels in counters if _counts(labels)]
        if all(labels.equals(plain[0]) for labels in plain):
            return dict.fromkeys(sheets, UNNAMED)
    shown = "; ".join(
        f"{file!r} starts with {name!r}: {listed(sheets[file].text(name)[:2])}"
        for file, name in firsts.items()
    )
    raise InputError(
        f"no column of ids joins the files ({shown}); name it with --id, or pass --transposed "
        "for files that have samples in columns"
    )


def _transposed(file: str, sheet: Sheet) -> Sheet:
    """The table turned, with its former header as a first column of ids."""
    by = next(iter([*sheet.row_numbers, *sheet.table]))
    by = sheet.table.columns[0] if sheet.table.columns[0] in _text_columns(sheet) else by
    names = sheet.text(by)
    if names.hasnans or not names.is_unique:
        raise InputError(
            f"{file!r} has features in rows, but {by!r} is empty or repeated in some "
            f"({listed(names[names.isna() | names.duplicated()].unique())}); name each once"
        )
    rest = sheet.table.drop(columns=by, errors="ignore")
    words = without_numbers(rest)
    table = rest.drop(columns=words).set_axis(names.to_numpy()).T
    if any(kind.kind == "O" for kind in table.dtypes):
        table = table.apply(numeric_if_possible)
    notes = [*sheet.notes, "turned, as its samples are in columns"]
    notes += [RowNote.of("set aside annotations{}", f": {listed(words)}")] if words else []
    table = table.rename_axis("sample id").reset_index()
    return Sheet(table, lambda name: table[name].astype(str), notes)


def without_numbers(table: pd.DataFrame) -> list[str]:
    """Columns of words or dates. One of numbers with a stray word stays, to be refused."""
    return [
        name
        for name, column in table.select_dtypes(exclude=["number", "bool"]).items()
        if not any(is_number(str(cell)) or str(cell) in TRUTHS for cell in column.dropna().unique())
    ]


def indexed(file: str, sheet: Sheet, name: str) -> Sheet:
    """The table with a row for each sample, and the ids as its index."""
    if name == HEADER:
        sheet = _transposed(file, sheet)
        name = sheet.table.columns[0]
    labels = pd.Index(sheet.text(name), name=name)
    table = sheet.table.drop(columns=name, errors="ignore").set_axis(labels)
    notes = list(sheet.notes)
    if labels.has_duplicates and not labels.hasnans and (wide := _widened(table)) is not None:
        notes.append(f"spread from {len(table):,} rows of long format")
        table = wide
    counters = tuple(counter for counter in sheet.row_numbers if counter != name)
    return sheet._replace(table=table, notes=notes, row_numbers=counters)


def _widened(table: pd.DataFrame) -> pd.DataFrame | None:
    """Rows of id, feature and value as a wide table. Columns constant for an id come along."""
    by_id = table.groupby(level=0, sort=False)
    varies = by_id.nunique(dropna=False).max() > 1
    keys = [name for name in table.columns[varies] if table[name].dtype.kind == "O"]
    values = [name for name in table.columns[varies] if name not in keys]
    if len(keys) != 1 or len(values) != 1 or table[keys[0]].hasnans:
        return None
    cells = table.set_index(keys[0], append=True)[values[0]]
    # Features recur from id to id, where remarks on a few doubled rows do not.
    if cells.index.has_duplicates or len(cells) < (1 + _MOST) * by_id.ngroups:
        return None
    wide = cells.unstack().reindex(table.index.unique())[list(table[keys[0]].unique())]
    constant = table.loc[~table.index.duplicated(), ~varies]
    return pd.concat([constant, wide.rename(columns=str)], axis=1)


def sideways(sheets: dict[str, Sheet], wanted: list[str], names: list[str]) -> dict[str, str]:
    """Where a lone table has its ids, if its wanted columns are down a column instead."""
    ((file, sheet),) = sheets.items()

    def has(names: Iterable[str]) -> bool:
        names = [str(name).casefold() for name in names]
        patterns = {pattern.casefold() for pattern in wanted}
        return not patterns.isdisjoint(names) or any(
            fnmatchcase(name, pattern) for pattern in patterns if "*" in pattern for name in names
        )

    for name in [] if has(sheet.table) else _text_columns(sheet):
        if has((labels := sheet.text(name)).unique()):
            others = [other for other in _candidates(sheet) if other != name]
            if labels.is_unique:
                return {file: HEADER}
            if others and not names:
                return {file: others[0]}
    return {}

"""`pcca predict`."""

import re
from argparse import Namespace
from pathlib import Path

import pandas as pd

from pcca.cli.inputs import Files, file_format, read_files
from pcca.cli.outputs import check_free, staged, write_csv
from pcca.errors import InputError, listed
from pcca.fitted import load
from pcca.inputs.covariates import complete_rows
from pcca.inputs.files import spelling
from pcca.inputs.layout import Block, Layout
from pcca.results.prediction import Predictor
from pcca.results.withholding import NO_RIDGE

_ROWS_SHOWN = 10
_ENDS = (".csv", "_lower.csv", "_upper.csv")


def run(args: Namespace) -> None:
    fit = load(args.fit)
    layout = fit._layout
    stems = {
        name: f"view{m}_" + re.sub(r"[^\w-]", "_", name)[:60]
        for m, name in enumerate(layout.names, 1)
    }
    own = dict.fromkeys([*stems.values(), *_earlier_stems(args.out)])
    check_free(args, ["scores.csv", *(stem + end for stem in own for end in _ENDS)])
    form = file_format(args, *layout.encoding.levels)
    codes = tuple(map(str, fit.settings.get("missing_values") or ()))
    form = form._replace(missing=form.missing + codes, levels=layout.encoding.levels)
    wanted = [*(name for view in layout.views for name in view.columns), *layout.encoding.columns]
    offsets = fit.settings.get("offset") or {}
    files = read_files(args, form, [*wanted, *offsets.values()], layout.id_column)
    print(*files.read, sep="\n")
    rows = Predictor(fit, *_tables(files, layout, offsets))
    scores, filled = rows.scores().add_prefix("component_"), rows.filled()

    shown = {f"Predicted {name}": table for name, table in filled.items() if name not in rows.given}
    print(f"{len(scores):,} rows, given {listed(rows.given) or 'the covariates alone'}.")
    if NO_RIDGE in fit.notes:
        print(f"{args.fit.name}: {NO_RIDGE}")
    for title, table in (shown or {"Scores": scores}).items():
        print(f"\n{title}:\n{table.to_string(max_rows=_ROWS_SHOWN, max_cols=8)}")
    if args.out is None:
        return
    limits = {} if fit.settings["own_likelihood"] else rows.limits(fit.level)
    with staged(args) as folder:
        write_csv(scores, folder / "scores.csv", index=True)
        for name, table in filled.items():
            write_csv(table, folder / f"{stems[name]}.csv", index=True)
            for end, limit in zip(("lower", "upper"), limits.get(name, ()), strict=False):
                write_csv(limit, folder / f"{stems[name]}_{end}.csv", index=True)


def _earlier_stems(out: Path | None) -> list[str]:
    """Another fit's predictions, known by their limits: a lone view1_x.csv may be the user's."""
    lower = sorted(out.glob(f"view[0-9]*_*{_ENDS[1]}")) if out else []
    stems = [str(path).removesuffix(_ENDS[1]) for path in lower]
    return [Path(s).name for s in stems if all(Path(s + end).exists() for end in _ENDS)]


def _tables(
    files: Files, layout: Layout, offsets: dict[str, str]
) -> tuple[dict[str, pd.DataFrame], pd.DataFrame | None]:
    """The views, and the covariates with any `offsets`: a column's name, by view."""
    views = {
        view.name: table
        for view in layout.views
        if (table := _view(files, view, layout)) is not None
    }
    there = {spelling(name) for _, name in files.columns}
    for view in layout.views:
        own = offsets.get(view.name)
        if view.name in views and view.link and view.link.needs_offset and not own:
            raise InputError(
                f"view {view.name!r} was fitted with offsets that have no column's name; in "
                "Python, pass offset= to predict, or fit again with offset='NAME'"
            )
        if own and spelling(own) not in there and view.name in views:
            raise InputError(f"view {view.name!r} needs its offset; add the column {own!r}")
        if own and spelling(own) not in there:
            print(f"There is no column {own!r}, so {view.name!r} is averaged over exposures.")
    found = [name for name in offsets.values() if spelling(name) in there]
    if not (names := list(dict.fromkeys([*layout.encoding.columns, *found]))):
        return views, None
    covariates = files.take(files.match(names)).set_axis(names, axis=1)
    for name, levels in layout.encoding.levels.items():
        covariates[name] = _as_in_the_fit(covariates[name], levels)
    usable = covariates.index[complete_rows(covariates[list(layout.encoding.columns)])]
    labels = pd.concat([covariates[[]], *(v[[]] for v in views.values())], axis=1).index
    if dropped := len(labels) - len(usable):
        print(f"Left out {dropped:,} rows with a missing covariate.")
    return {name: v[v.index.isin(usable)] for name, v in views.items()}, covariates.loc[usable]


def _as_in_the_fit(column: pd.Series, levels: list[str]) -> pd.Series:
    """Categories typed in another case or form, where only one of the fit's can be meant."""
    near = {
        label: [level for level in levels if spelling(level) == spelling(str(label))]
        for label in column.dropna().unique()
    }
    return column.astype(object).map(lambda c: near[c][0] if len(near.get(c, ())) == 1 else c)


def _view(files: Files, view: Block, layout: Layout) -> pd.DataFrame | None:
    """A view's columns, from the file that has the most of them; None if it was not given."""
    wanted = {spelling(name): name for name in view.columns}
    others = {spelling(c) for other in layout.views if other is not view for c in other.columns}
    found = [c for c in files.columns if spelling(c[1]) in wanted]
    # Views can share column names, as genes and their proteins do. Then the file decides.
    own_files = {file for file, name in found if spelling(name) not in others}
    if view.name in files.tables and any(file == view.name for file, _ in found):
        own_files = {view.name}
    elif set(wanted) <= others and any(file not in layout.names for file, _ in found):
        raise InputError(
            f"views have the same columns, so name each file after its view: {listed(layout.names)}"
        )
    if not (found := [c for c in found if c[0] in own_files]):
        return None
    return files.take(found).rename(
        columns=lambda c: c if c in view.columns else wanted[spelling(c)]
    )

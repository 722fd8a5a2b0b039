"""`pcca flow`."""

from argparse import Namespace

import pandas as pd

from pcca.cli.ids import without_numbers
from pcca.cli.inputs import Files, account, file_format, with_categories
from pcca.cli.outputs import check_free, staged, write_csv
from pcca.errors import InputError, listed
from pcca.flow.network import flow_network
from pcca.inputs.dates import times
from pcca.inputs.files import read_pieces, read_table

_LINKS_SHOWN = 20


def run(args: Namespace) -> None:
    check_free(args, ["flow.csv", "matrix.png", "map.png"])
    (sheet,) = read_pieces(args.file, file_format(args, args.trial, *args.categorical), None)
    table = sheet.table
    files = Files({"": table}, None)

    def names(patterns: list[str]) -> list[str]:
        return [name for _, name in files.match(patterns)]

    keys, known = (
        names([*filter(None, [args.trial]), args.time]),
        names(args.covariates + args.categorical),
    )
    table = table.assign(**{keys[-1]: times(table[keys[-1]], args.date_format)}).set_index(keys)
    channels = [name for name in table.columns if name not in known]
    words = [] if args.group else without_numbers(table[channels])
    channels = [name for name in channels if name not in words]
    groups = {name: [c for c in names(patterns) if c in channels] for name, patterns in args.group}
    for channel in [] if args.group else channels:
        groups.setdefault(channel.partition(args.prefix)[0] if args.prefix else channel, []).append(
            channel
        )
    places = _places(args, list(groups))

    network = flow_network(
        {name: table[columns] for name, columns in groups.items()},
        covariates=with_categories(table[known], files, args.categorical) if known else None,
        progress=not args.quiet,
        **{key: getattr(args, key) for key in ("lags", "conditional", "model", "trends", "seed")},
    )
    links = network[network.q_value <= args.fdr].sort_values("bits", ascending=False)
    print(
        f"{len(links):,} of {len(network):,} links pass a false discovery rate of {args.fdr:g}.\n"
    )
    shown = links if len(links) else network.sort_values("p_value")
    print(shown.head(_LINKS_SHOWN).to_string(index=False, float_format="{:.3g}".format))
    print(*network.attrs["notes"][:_LINKS_SHOWN], sep="\n")
    print(account(args.file.name, len(table), sheet))
    if words:
        print(f"Not used: {listed(words)}.")
    if args.out is not None:
        from pcca.flow.plots import plot_flow

        with staged(args) as folder:
            write_csv(network, folder / "flow.csv")
            plot_flow(network, fdr=args.fdr).savefig(folder / "matrix.png", dpi=150)
            if places is not None:
                plot_flow(network, places, fdr=args.fdr).savefig(folder / "map.png", dpi=150)


def _places(args: Namespace, groups: list[str]) -> pd.DataFrame | None:
    if args.coordinates is None:
        return None
    form = file_format(args)
    table = read_table(args.coordinates, form)
    table = read_table(args.coordinates, form._replace(text=(table.columns[0],))).set_index(
        table.columns[0]
    )
    table = table.rename(columns=str.casefold)
    pairs = [
        pair
        for pair in (["x", "y"], ["lon", "lat"], ["longitude", "latitude"])
        if set(pair) <= set(table)
    ]
    if not pairs:
        raise InputError(
            f"{args.coordinates.name} needs names first, and columns x and y or lon and lat"
        )
    if absent := [name for name in groups if name not in table.index]:
        raise InputError(f"{args.coordinates.name} has no row for {listed(absent)}; add them")
    return table[pairs[0]]

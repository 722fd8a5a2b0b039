"""`pcca compare`."""

from argparse import Namespace

from pcca.cli.inputs import fit_arguments
from pcca.cli.outputs import check_free, staged, write_csv
from pcca.comparison import compare


def run(args: Namespace) -> None:
    check_free(args, ["comparison.csv", "by_quantity.csv", "comparison.png"])
    arguments, notes, _ = fit_arguments(args)
    result = compare(**arguments, methods=args.methods or None)
    print(result, *result.fits[result.reference].notes, *notes, sep="\n")
    if args.out is not None:
        with staged(args) as folder:
            write_csv(result.table, folder / "comparison.csv", index=True)
            write_csv(result.by_quantity.reset_index(), folder / "by_quantity.csv")
            result.plot().savefig(folder / "comparison.png", dpi=150)

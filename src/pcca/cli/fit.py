"""`pcca fit`."""

from argparse import Namespace
from dataclasses import replace

from pcca.cli.inputs import fit_arguments
from pcca.cli.outputs import check_free, staged, write_csv
from pcca.fitting import fit
from pcca.inputs.codes import declared
from pcca.options import PAPER, Options

_TABLES = ["correlations", "coefficients", "loadings", "weights", "tests"]
_OTHERS = ["variance_explained.csv", "scores.csv", "summary.txt", "fit.nc", "report.html"]


def run(args: Namespace) -> None:
    check_free(args, [f"{name}.csv" for name in _TABLES] + _OTHERS)
    arguments, read = fit_arguments(args)
    arguments |= {"method": args.method, "test": args.test, "level": args.level}
    arguments |= {"time": None} if args.independent else {}
    arguments.update(PAPER if args.paper else {"options": Options()})
    arguments["options"] = replace(arguments["options"], draws=args.draws)
    result = fit(**arguments)
    result._settings["read"] = read + result._settings["read"]
    result._settings["missing_values"] = declared(args.missing_values)  # a digest keeps none
    text = result.summary()
    print(text)
    if args.out is None:
        return
    with staged(args) as folder:
        for name in _TABLES:
            write_csv(getattr(result, name), folder / f"{name}.csv")
        write_csv(result.variance_explained, folder / "variance_explained.csv", index=True)
        if result._rows:
            write_csv(
                result.transform().add_prefix("component_"), folder / "scores.csv", index=True
            )
        result.save(folder / "fit.nc")
        result.report(folder / "report.html")
        (folder / "summary.txt").write_text(text + "\n", encoding="utf-8")

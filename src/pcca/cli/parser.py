"""The commands' arguments."""

import argparse
import csv
import re
from functools import partial
from pathlib import Path
from typing import Any

_METHODS = ["auto", "exact", "em", "cavi", "svi", "nuts", "gibbs"]
_EFFECT = "VIEW,FEATURE,COVARIATE=MEAN,SD"


def items(text: str) -> list[str]:
    """A comma-separated list, in which double quotes protect a comma."""
    return [
        item.strip() for item in next(csv.reader([text], skipinitialspace=True), []) if item.strip()
    ]


def _named(text: str) -> tuple[str, list[str]]:
    name, _, patterns = text.partition("=")
    if not (name.strip() and items(patterns or " ")):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=COL,PATTERN,...")
    return name.strip(), items(patterns)


def _by_view(text: str) -> str | dict[str, str]:
    """One value for all views, or VIEW=VALUE for some."""
    parts = [item.partition("=") for item in items(text)]
    if len(parts) == 1 and not parts[0][1]:
        return parts[0][0]
    named = {view.strip(): value.strip() for view, _, value in parts}
    if not (named and all(named) and all(named.values()) and len(named) == len(parts)):
        raise argparse.ArgumentTypeError(f"{text!r} is neither one value nor VIEW=VALUE,...")
    return named


class _Merge(argparse.Action):
    """A flag that is given again adds its views."""

    def __call__(self, parser: Any, args: Any, value: Any, flag: str | None = None) -> None:
        if (before := getattr(args, self.dest)) is not self.default:
            if not (isinstance(before, dict) and isinstance(value, dict)) or before.keys() & value:
                parser.error(f"{flag} is given twice for a view; write {flag} VIEW=VALUE,...")
            value = before | value
        setattr(args, self.dest, value)


def _effect(text: str) -> tuple[tuple[str, ...], tuple[float, float]]:
    key, _, value = text.rpartition("=")
    try:
        (view, feature, covariate), (mean, sd) = items(key), map(float, items(value))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form {_EFFECT}") from None
    return (view, feature, covariate), (mean, sd)


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{name!r} is unknown; try cp1252 or utf-16") from None
    return name


def _number_or_word(text: str) -> int | str:
    return int(text) if text.isdigit() else text


def _common(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading and writing")
    add = group.add_argument
    add("--out", type=Path, metavar="DIR", help="write the results into this folder")
    add("--overwrite", action="store_true", help="replace earlier results in that folder")
    add("--quiet", action="store_true", help="show no progress")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, if ambiguous")
    add("--encoding", default="utf-8", type=_encoding, help="of text, such as cp1252 or utf-16")
    add("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y, where dates are ambiguous")
    add("--sheet", help="the sheet to read, in a workbook with several")
    add("--hidden", choices=["read", "skip"], help="a workbook's hidden rows and columns")
    add(
        "--missing-values",
        type=items,
        action="extend",
        metavar="CODE,...",
        help="codes for gaps, such as -999; '' if such numbers were measured",
    )
    parser._negative_number_matcher = re.compile(r"-\d")  # so that -99,-999 is not an option


def _list(parser: argparse.ArgumentParser, flag: str, text: str, metavar: str = "COL,...") -> None:
    parser.add_argument(flag, type=items, action="extend", default=[], metavar=metavar, help=text)


def _groups(parser: argparse.ArgumentParser, flag: str, text: str) -> None:
    parser.add_argument(
        flag, type=_named, action="append", default=[], metavar="NAME=COL,...", help=text
    )


def _ids(parser: argparse.ArgumentParser, default: str) -> None:
    _list(parser, "--id", f"joins the files, under one name or several (default: {default})")
    _list(parser, "--transposed", "files with samples in columns, if it is unclear", "FILE,...")


def _tables(parser: argparse.ArgumentParser, missing: str) -> None:
    add = parser.add_argument
    add("files", nargs="*", type=Path, metavar="FILE", help="CSV, Excel, Parquet, h5ad, ...")
    add("--example", action="store_true", help="use the Palmer penguins: bill against body")
    _ids(parser, "the ids they share")
    _groups(parser, "--view", "a view's columns, or patterns such as 'gene_*' (default: each file)")
    _list(parser, "--covariates", "columns to account for")
    _list(
        parser, "--categorical", "covariates or outcomes that are labels, though they look numeric"
    )
    add("--formula", help="terms to make of the covariates, such as 'age + C(site)'")
    add("--model", default="auto", help="such as ppcca or bpcca (default: by the data's shape)")
    add("--n-components", type=_number_or_word, metavar="K", help="default: as many as needed")
    by_view = partial(add, type=_by_view, action=_Merge)
    by_view(
        "--likelihood",
        metavar="KIND|VIEW=KIND,...",
        help="gaussian, binary or count (default: auto, which knows 0 and 1, and tables of reads)",
    )
    by_view(
        "--offset",
        metavar="COL|VIEW=COL,...",
        help="the counts' log exposure, or none (default: auto, each row's depth in wide tables)",
    )
    add(
        "--sparse",
        type=items,
        action="extend",
        nargs="?",
        const=[],
        metavar="VIEW,...",
        help="spike-and-slab loadings, for all views or for these",
    )
    add(
        "--effect",
        type=_effect,
        action="append",
        metavar=_EFFECT,
        help="a prior on one coefficient",
    )
    add("--missing", default=missing, choices=["model", "drop"], help=f"gaps (default: {missing})")
    add("--seed", type=int, default=0)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="pcca",
        description="What do sets of measurements share, once covariates are accounted for?",
        epilog="Try: pcca fit --example",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, text: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=text, description=f"{text[0].upper()}{text[1:]}.")
        _common(sub)
        return sub

    fit = command("fit", "find what the views share")
    _tables(fit, "model")
    add = fit.add_argument
    _list(fit, "--outcomes", "a file, or columns, to test each component against", "FILE|COL,...")
    add("--annotate", action="store_true", help="write copies of h5ad and h5mu files, with results")
    add("--method", default="auto", choices=_METHODS)
    add("--test", default="auto", choices=["auto", "wilks", "pillai", "permutation"])
    add("--groups", metavar="COL", help="rows with one label, such as a family's, form one unit")
    order = fit.add_mutually_exclusive_group().add_argument
    order("--time", metavar="COL", help="orders the rows (default: ids that are dates)")
    order("--ordered", action="store_true", help="the rows are in time order, evenly spaced")
    order("--independent", action="store_true", help="the rows' order means nothing")
    add(
        "--outliers",
        default="auto",
        choices=["auto", "keep", "drop"],
        help="rows far outside the rest (default: auto, which keeps them and checks)",
    )
    add("--keep-rows", action="store_true", help="save the rows in fit.nc, which predicts better")
    add("--blocks", metavar="COL", help="permute rows only within this column's groups")
    add("--level", type=float, default=0.9, help="of the intervals (default: 0.9)")
    add("--stream", action="store_true", help="read one file in pieces (default: if it is large)")
    add("--draws", type=int, metavar="N", help="for each chain of a sampler")
    add("--init", type=Path, metavar="FIT", help="start from this fit.nc of the same views")
    add("--paper", action="store_true", help="use the settings of Mukuta and Harada (2014)")

    compare = command("compare", "fit by several methods, and compare their answers and costs")
    _tables(compare, "drop")
    _list(compare, "--methods", "default: all that suit the model", "NAME,...")

    predict = command("predict", "apply a saved fit to new rows")
    add = predict.add_argument
    add("fit", type=Path, metavar="FIT", help="the fit.nc that 'pcca fit --out' wrote")
    add("files", nargs="+", type=Path, metavar="FILE", help="covariates and some of the views")
    _ids(predict, "the fit's id column")

    flow = command("flow", "measure the information flowing between time series")
    add = flow.add_argument
    add("file", type=Path, metavar="FILE", help="a table with a row for each time step")
    add("--time", required=True, metavar="COL", help="numbers or dates")
    add("--trial", metavar="COL", help="no lag reaches from one trial into the next")
    _groups(flow, "--group", "a group's channels (default: each column by itself)")
    add("--prefix", metavar="MARK", help="group the columns by their names up to this mark")
    _list(flow, "--covariates", "exogenous columns to account for")
    _list(flow, "--categorical", "covariates whose values are labels, though they look numeric")
    add("--lags", type=_number_or_word, default=1, help="a number or 'auto' (default: 1)")
    add("--conditional", action="store_true", help="condition each pair on all the other groups")
    add("--model", default="auto", choices=["auto", "ppcca", "gspcca"])
    add("--trends", default="auto", choices=["auto", "difference", "ignore"])
    add("--fdr", type=float, default=0.05, help="the false discovery rate (default: 0.05)")
    add("--coordinates", type=Path, metavar="FILE", help="each group's x and y, or lon and lat")
    add("--seed", type=int, default=0)
    return parser

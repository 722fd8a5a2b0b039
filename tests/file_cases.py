"""One data set, saved in many ways, and the answer that the command gives for it."""

from pathlib import Path

import pandas as pd

from pcca.cli import fit as command
from pcca.cli import inputs
from pcca.cli.parser import build_parser

FILES = Path(__file__).parent / "files"
VIEWS = "--view a=a1,a2 --view b=b1,b2 --covariates age"
TEXT = (FILES / "clean.csv").read_text()
HEAD, *LINES = TEXT.splitlines()
TABLE = pd.read_csv(FILES / "clean.csv", dtype={"id": str})
A, B = TABLE[["id", "age", "a1", "a2"]], TABLE[["id", "b1", "b2"]][::-1]
RIGHT = (0.6723, 60)


def fitted(files, flags=VIEWS):
    paths = [str(FILES / name if (FILES / name).exists() else name) for name in files.split()]
    args = build_parser().parse_args(["fit", *paths, *flags.split(), "--model=ppcca", "--quiet"])
    return command.fit(**inputs.fit_arguments(args)[0])


def answer(files, flags=VIEWS):
    fit = fitted(files, flags)
    return round(fit.correlations.estimate[0], 4), fit._layout.n_rows


def lines(*parts):
    return "\n".join(parts) + "\n"


SAME = {
    "comments": lines("# a, b, c, d, e, f, g", HEAD, "# checked", *LINES[:9], "#x,1", *LINES[9:]),
    "long comments": lines(*["# a long licence, of many lines"] * 300, HEAD, *LINES),
    "a header after #": lines("# made by a script", f"#{HEAD}", *LINES),
    "units": lines(HEAD, ",years,,mm,mm,kg/m2,%", *LINES),
    "types": lines(HEAD, "#q2:types,numeric,categorical" + ",numeric" * 4, *LINES),
    "types and units": lines(HEAD, "<chr>" + ",<dbl>" * 6, "unit,y,-,mm,mm,g,g", *LINES),
    "group names": lines("who,who,who,a,a,b,b", HEAD, *LINES),
    "mixed line ends": TEXT.replace("\n", "\r\n", 9).replace("\n040", "\r040"),
    "a fence and a source": lines("```csv", HEAD, *LINES, "Source: a survey, 2020", "```"),
    "a repeated header": lines(HEAD, *LINES[:9], HEAD, *LINES[9:]),
    "a separator after the data only": lines(HEAD, *(f"{line}," for line in LINES)),
    "spaces": TEXT.replace(",", "  "),
    "row numbers": TABLE.to_csv(),
    "a subtotal": lines(HEAD, *LINES[:9], "Subtotal,400,,200,200,200,200", *LINES[9:]),
    "describe": TEXT + TABLE.describe().reindex(columns=TABLE.columns[1:]).to_csv(header=False),
    "a total in German": TEXT + "Summe,2958,,1329.016,1356.914,1324.360,1342.525\n",
    "a mean without a name": TEXT + ",49.3,,22.15,22.615,22.073,22.375\n",
    "SD alone": TEXT + "SD,18.349,,1.394,1.284,1.399,1.259\n",
}
WORDS = [a + b for a in ("Al", "Be", "Co", "Da", "Er", "Fi") for b in "abcdefghij"]
NUMBERS = TABLE.drop(columns="status").set_index("id")

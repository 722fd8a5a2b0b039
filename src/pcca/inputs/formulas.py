"""Formulas for covariates, such as `age + C(site)`, through formulaic.

A formula is code, and a saved fit carries its formula, so only arithmetic and the functions
listed here may appear in one.
"""

import ast
import json
import math
import re
import warnings
from collections.abc import Iterable
from functools import partial, update_wrapper
from typing import Any

import numpy as np
import pandas as pd

from pcca.errors import InputError, listed

_NUMPY = ["abs", "cos", "exp", "log", "log10", "log1p", "log2", "sin", "sqrt"]
_SPLINES = ["bs", "cc", "cr", "poly"]
_CONTRASTS = ["Treatment", "Sum", "contr.treatment", "contr.sum"]
FUNCTIONS = ["C", "I", "center", "scale", *_SPLINES, *_CONTRASTS, *_NUMPY]
_DOTTED = {*FUNCTIONS, "np.pi", *(f"np.{name}" for name in _NUMPY)}
_SYNTAX = (
    *(ast.Expression, ast.Name, ast.Constant, ast.Load, ast.List, ast.Tuple, ast.keyword),
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.operator, ast.unaryop, ast.cmpop),
)
_ALIAS = "__column"


def _parse(text: str) -> Any:
    from formulaic import Formula, SimpleFormula
    from formulaic.errors import FormulaicError

    try:
        formula = Formula(text)
        if not isinstance(formula, SimpleFormula):
            raise InputError(f"the formula {text!r} must be a right-hand side only, as in 'a + b'")
        for factor in (factor for term in formula for factor in term.factors):
            if factor.eval_method.value == "python":
                _check(_syntax(factor.expr)[0])
    except (FormulaicError, SyntaxError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"the formula {text!r} cannot be read: {reason}") from None
    return formula


def _syntax(expression: str) -> tuple[ast.AST, dict[str, str]]:
    """A term's syntax tree, and the real names of the columns that it quotes in backticks."""
    from formulaic.utils.code import sanitize_variable_names

    quoted: dict[str, str] = {}
    return ast.parse(sanitize_variable_names(expression, {}, quoted), mode="eval"), quoted


def _check(tree: ast.AST) -> None:
    for node in ast.walk(tree):
        name = ast.unparse(node.func if isinstance(node, ast.Call) else node)
        known = isinstance(node, ast.Call | ast.Attribute) and name in _DOTTED
        if not known and not isinstance(node, _SYNTAX):
            raise InputError(
                f"a formula cannot use {name!r}; it takes arithmetic and {', '.join(FUNCTIONS)}. "
                "Compute anything else as a column"
            )


def variables(text: str, columns: Iterable[str]) -> list[str]:
    """The columns that a formula reads."""
    columns = list(columns)
    needed = set()
    for factor in (factor for term in _parse(text) for factor in term.factors):
        if factor.eval_method.value == "lookup":
            needed.add(factor.expr)
        elif factor.eval_method.value == "python":
            tree, quoted = _syntax(factor.expr)
            called = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
            names = {n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and n not in called}
            names = {quoted.get(name, name) for name in names}
            needed |= {n for n in names if n in columns or n not in (*FUNCTIONS, "np", "contr")}
    if absent := sorted(needed - set(columns)):
        raise InputError(
            f"the formula names {listed(absent)}; the covariates are {listed(columns)}"
        )
    return [column for column in columns if column in needed]


def _unshadowed(text: str, frame: pd.DataFrame) -> tuple[str, pd.DataFrame]:
    """A column would hide the function of its name, so it goes by an alias."""
    aliases = {
        name: name + _ALIAS
        for name in FUNCTIONS
        if name in frame and re.search(rf"(?<![\w.]){name}\s*\(", text)
    }
    words = r"""`[^`]*`|'[^']*'|"[^"]*"|[\w.]+(?:\s*\()?"""
    text = re.sub(words, lambda word: aliases.get(word[0].strip("`"), word[0]), text)
    return text, frame.rename(columns=aliases)


def _evaluated(spec: Any, frame: pd.DataFrame, output: str = "pandas") -> Any:
    from formulaic.errors import DataMismatchWarning, FormulaicError
    from formulaic.transforms import TRANSFORMS

    context = {name: getattr(np, name) for name in _NUMPY}
    # New rows may lie beyond the training range, where the end pieces carry on, as in R.
    context["bs"] = update_wrapper(
        partial(TRANSFORMS["bs"], extrapolation="extend"), TRANSFORMS["bs"]
    )
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("error", DataMismatchWarning)
        try:
            return spec.get_model_matrix(frame, context=context, na_action="ignore", output=output)
        except DataMismatchWarning as warning:
            unseen = str(warning).partition("): ")[2].partition(". They")[0]
            raise InputError(
                f"the covariates have categories that the fit never saw: {unseen}. "
                "Recode those rows, or refit with them"
            ) from None
        except (FormulaicError, ValueError, TypeError) as error:
            raise InputError(f"the formula fails on these covariates: {error}") from None


def _matrix(spec: Any, frame: pd.DataFrame) -> Any:
    matrix = _evaluated(spec, frame)
    if len(bad := matrix.columns[~np.isfinite(matrix.to_numpy(np.float64)).all(axis=0)]):
        raise InputError(f"the formula's {listed(bad)} is not finite in some rows; change the term")
    return matrix


def least_width(text: str, frame: pd.DataFrame) -> int:
    """How many columns the formula makes at the least, found without making them."""
    from formulaic import SimpleFormula
    from formulaic.parser.types import Term

    text, frame = _unshadowed(text, frame)
    one, terms = Term(_parse("1")[0].factors), [term for term in _parse(text) if term.degree]
    widths = {
        factor: _evaluated(SimpleFormula([one, Term([factor])]), frame, "sparse").shape[1] - 1
        for factor in {
            f for term in terms for f in term.factors if f.eval_method.value != "literal"
        }
    }
    return sum(math.prod(widths.get(factor, 1) for factor in term.factors) for term in terms)


def learn(text: str, frame: pd.DataFrame) -> tuple[dict[str, Any], list[str]]:
    """What the formula learns from the rows (levels, knots) as JSON data, and its column names."""
    aliased, frame = _unshadowed(text, frame)
    matrix = _matrix(_parse(aliased), frame)
    spec = matrix.model_spec
    encoders = {
        key: [kind.value, {k: v for k, v in state.items() if k == "categories"}]
        for key, (kind, state) in spec.encoder_state.items()
    }
    state = {"text": text, "transforms": spec.transform_state, "encoders": encoders}
    plain = json.loads(json.dumps(state, default=lambda array: array.tolist()))
    return plain, [name.replace(_ALIAS, "") for name in matrix.columns if name != "Intercept"]


def apply(state: dict[str, Any], frame: pd.DataFrame, names: list[str]) -> np.ndarray:
    """The named columns for complete rows."""
    from formulaic import ModelSpec
    from formulaic.parser.types import Factor

    # JSON turned the keys of poly's coefficients into text, and cr's constraints into lists.
    state = json.loads(json.dumps(state), object_hook=_restored)
    text, frame = _unshadowed(state["text"], frame)
    encoders = {key: (Factor.Kind(kind), own) for key, (kind, own) in state["encoders"].items()}
    spec = ModelSpec(_parse(text), transform_state=state["transforms"], encoder_state=encoders)
    matrix = _matrix(spec, frame).rename(columns=lambda name: name.replace(_ALIAS, ""))
    return matrix[names].to_numpy(np.float64)


def _restored(mapping: dict[str, Any]) -> dict[Any, Any]:
    if isinstance(mapping.get("constraints"), list):
        mapping["constraints"] = np.array(mapping["constraints"])
    return {int(key) if key.isdigit() else key: value for key, value in mapping.items()}

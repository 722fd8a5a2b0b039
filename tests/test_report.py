"""The summary, the figures and the report say what the tables do."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from cases import fit, low

import pcca
from pcca.display import content, scatter


@pytest.fixture(scope="module")
def many():
    """Seven views. One factor runs through all, one through two, and one lies in the last alone."""
    rng = np.random.default_rng(0)
    z, views = rng.standard_normal((150, 3)), {}
    for m in range(7):
        w = rng.choice([-1, 1], (3, 20)) * np.array([1, m in (1, 2), m == 6])[:, None]
        views[f"v{m}"] = pd.DataFrame(z @ w + rng.standard_normal((150, 20))).add_prefix(f"v{m}_")
    return fit(views), z


def page_of(result, folder, *outcomes):
    result.report(folder / "report.html", *outcomes, overwrite=True)
    return (folder / "report.html").read_text("utf-8")


def test_the_headline_is_held_out_and_the_estimate_stands_beside_it(tmp_path):
    result = fit(*low())
    first, text = result.correlations.iloc[0], " ".join(result.summary().split())
    ends = f"{first.held_out_lower:.2f} to {first.held_out_upper:.2f}"
    reach = f"{first.held_out:.2f} (90% interval {ends}) on held-out"
    assert text.index(reach) < text.index(f"itself is estimated at {first.estimate:.2f}")
    assert reach in re.search("<h1>(.*)</h1>", page_of(result, tmp_path))[1]


def test_many_pairs_are_shown_by_their_median(many):
    result, table = many[0], many[0].correlations
    first = table[table.component == 1].held_out
    assert len(first) == 21
    assert f"{first.median():.2f} (90%" in " ".join(result.summary().split())
    assert result.summary().count(" ~ ") == result.n_shared + 1


def test_figures_use_the_one_numbering(many):
    result = many[0]
    assert [ax.get_title() for ax in result.plot.loadings(2).axes] == ["v1", "v2"]
    assert len(result.plot.loadings(1).axes) == 7
    assert result.plot.scores(component=2).axes[0].get_ylabel() == "component 2, from v2"
    drawn = result.plot.components().axes[0].collections[0].get_array()
    parts = result.components.query("kind == 'shared' and takes_part")
    np.testing.assert_allclose(drawn.compressed(), parts.variance_explained)
    private = result.components.query("kind == 'private' and takes_part").component.iloc[0]
    with pytest.raises(pcca.InputError, match="with_private"):
        result.plot.loadings(private)
    plot = result.with_private().with_level(0.8).plot
    assert [ax.get_title() for ax in plot.loadings(private).axes] == ["v6"]
    points = plot.scores(component=private).axes[0].collections[0].get_offsets()
    assert abs(np.corrcoef(points[:, 1], many[1][:, 2])[0, 1]) > 0.9


def test_the_report_has_every_component_with_its_features_and_outcomes(many, tmp_path):
    result, z = many
    page = page_of(
        result, tmp_path, {"<u>": pd.cut(z[:, 1] + np.sin(range(150)), 3, labels=list("<&>"))}
    )
    assert "<u>" not in page
    sections = html.unescape(page).split("<h3")[1:]
    assert len(sections) == result.n_shared == 2
    own = content.ranked_loadings(result).query("component == 2 and view == 'v1'").iloc[0]
    assert f">{own.feature}</td>" in sections[1]
    assert f"{own.lower:.2f} to {own.upper:.2f}" in sections[1]
    assert "<u> = &" in sections[1]
    assert "Held-out scores" in sections[1]
    held = (result.held_out_scores[name][2] for name in ("v1", "v2"))
    dots = re.findall(r"M\d+ \d+h0", scatter.scatter(*held)["layers"][0][1])
    assert sorted(re.findall(r"M\d+ \d+h0", sections[1].partition("<figure>")[2])) == sorted(dots)
    assert "Private components" in page


def test_dots_lie_and_are_coloured_where_their_rows_say():
    x, y = pd.Series([-2, 0, 2, 1, np.nan]), pd.Series([1.0, 0, -1, 1, 0])
    plot = scatter.scatter(x, y, pd.Series(["a", "b", "a", None, "b"]))
    by_name = {name: dict(plot["layers"])[colour] for colour, name in plot["key"]}
    assert by_name == {"a": "M5 5h0M195 195h0", "b": "M100 100h0", "unknown": "M148 5h0"}

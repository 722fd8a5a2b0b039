"""The README's picture.    Usage: penguins.py FOLDER"""

import sys
from pathlib import Path

import pcca
from pcca.display.canvas import panels


def draw():
    views, covariates = pcca.penguins()
    covariates = covariates.dropna()
    views = {name: view.loc[covariates.index] for name, view in views.items()}
    figure, axes = panels(8.5, 3.3, 1, 2)
    for ax, title, given in zip(
        axes, ("As measured", "Given species and sex"), (None, covariates), strict=True
    ):
        # The file is sorted by species, which would pass for dependence in time.
        fit = pcca.fit(views, given, time=None)
        bill, body = (fit.transform({name: view}, given)[1] for name, view in views.items())
        for species, rows in covariates.groupby("species").groups.items():
            ax.scatter(bill[rows], body[rows], s=14, alpha=0.75, linewidths=0, label=species)
        title += f": correlation {fit.correlations.estimate[0]:.2f}"
        ax.set(title=title, xlabel="score from the bill", ylabel="score from the body")
    axes[0].legend(frameon=False)
    return figure


if __name__ == "__main__":
    draw().savefig(Path(sys.argv[1]) / "penguins.png", dpi=100)

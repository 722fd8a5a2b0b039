"""The paper's Figure 9: winter weather across the US.    Usage: weather.py NOAA_FOLDER MAP.png"""

import sys
from itertools import combinations
from pathlib import Path

import pandas as pd
from common import best_time, show
from statsmodels.tsa.api import VAR

import pcca
from pcca.display.canvas import panels


def stations(folder):
    """The stations with no gap in the 66-day window, and where they are."""
    table = pd.read_csv(folder / "weather.csv", index_col=0, parse_dates=True)[
        "1990-12-24":"1991-02-27"
    ]
    places = pd.read_csv(folder / "stations.csv", index_col=0)[["lon", "lat"]]
    groups = {name: table.filter(regex=f"^{name}_") for name in places.index}
    return {name: group for name, group in groups.items() if group.notna().all(axis=None)}, places


def eastward_share(network, places):
    """Among pairs 2 to 10 degrees apart in longitude and within 3 in latitude."""
    bits = network.set_index(["source", "target"]).bits
    step = places.loc[network.target].to_numpy() - places.loc[network.source].to_numpy()
    pairs = bits.index[(step[:, 0] >= 2) & (step[:, 0] <= 10) & (abs(step[:, 1]) <= 3)]
    return len(pairs), (bits[pairs].to_numpy() > bits[pairs.swaplevel()].to_numpy()).mean()


def statsmodels_loop(groups):
    """One VAR serves both directions of a pair."""
    for a, b in combinations(groups.values(), 2):
        fit = VAR(pd.concat([a, b], axis=1).to_numpy()).fit(1)
        first, second = list(range(a.shape[1])), list(range(a.shape[1], a.shape[1] + b.shape[1]))
        fit.test_causality(first, second), fit.test_causality(second, first)


def main(folder, picture):
    groups, places = stations(folder)
    figure, axes = panels(11, 4.4, 1, 2, sharey=True)
    classical, rows = {"model": "ppcca", "trends": "ignore", "progress": False}, []
    for lags in (1, 2, 3, 4):
        seconds, network = best_time(
            lambda lags=lags: pcca.flow_network(groups, lags=lags, progress=False), 1
        )
        pairs, share = eastward_share(network, places)
        plug_in = eastward_share(pcca.flow_network(groups, lags=lags, **classical), places)[1]
        rows.append(
            {
                "lags": lags,
                "pairs": pairs,
                "default": share,
                "plug-in": plug_in,
                "default's seconds": seconds,
            }
        )
        if lags in (1, 4):
            pcca.plot_flow(network, places, ax=axes[lags // 4])
            axes[lags // 4].set_title(f"{lags} lag{'s' * (lags > 1)}: the 50 strongest links")
    show(f"{len(groups)} stations: share of pairs with more flow from west to east", rows)
    figure.savefig(picture, dpi=110)

    ours = best_time(lambda: pcca.flow_network(groups, **classical))[0]
    theirs = best_time(lambda: statsmodels_loop(groups), 1)[0]
    show(
        "Seconds for the whole network, 1 lag",
        [{"classical mode": ours, "statsmodels": theirs, "ratio": theirs / ours}],
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])

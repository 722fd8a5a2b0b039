"""Simulation-based calibration at 60 x (4, 3).    Usage: sbc.py [gibbs] [nuts] [cavi]"""

import time

from common import run_named, show

import pcca


def _study(method):
    rows = []
    for model in ("bpcca", "gspcca", "gspcca-diag"):
        start = time.process_time()
        table = pcca.sbc(model, method=method).table
        rows.append(
            {
                "model": model,
                "failed": f"{table.failed.sum()} of {len(table)}",
                "least p": table.p_value.min(),
                "90% coverage": table.coverage.mean(),
                "least ESS": table.ess.min(),
                "CPU seconds": time.process_time() - start,
            }
        )
    show(f"{method}, 150 runs", rows)


def gibbs():
    _study("gibbs")


def nuts():
    _study("nuts")


def cavi():
    _study("cavi")


if __name__ == "__main__":
    run_named([gibbs, nuts, cavi])

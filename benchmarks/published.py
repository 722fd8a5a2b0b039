"""Published results on real data.    Usage: published.py DATA_FOLDER"""

import sys

import numpy as np
from common import real_data, show

import pcca

# Each value is text, so that it is held to the digits that were published.
PUBLISHED = {
    "rohwer": {
        "correlation": "0.65650085 0.40986825 0.25846051",
        "wilks": "0.4418",
        "f": "3.812",
        "p_value": "0.00000828",
        "pillai": "0.6658",
    },
    "finland_johansen": {"squared": "0.30932660 0.22599561 0.07308056 0.02946699"},
    "mmreg": {
        "correlation": "0.4640861 0.1675092 0.1039911",
        "wilks": "0.7543611 0.9614300 0.9891858",
        "f": "11.715733 2.944459 2.164612",
        "p_value": "0.000000000 0.002905057 0.091092180",
    },
}


def main(folder):
    rows = []
    for name, published in PUBLISHED.items():
        exact, em = (pcca.fit(*real_data(folder, name), method=m) for m in ("exact", "em"))
        rho = exact.correlations.estimate
        ours = exact.tests.assign(correlation=rho, squared=rho**2)
        same = all(
            f"{value:.{len(text.partition('.')[2])}f}" == text
            for column, texts in published.items()
            for value, text in zip(ours[column], texts.split(), strict=False)
        )
        rows.append(
            {
                "data": name,
                "equal to the digits published": same,
                "EM: log-likelihood gap": exact.objective[-1] - em.objective[-1],
                "EM: correlation gap": float(np.abs(em.correlations.estimate - rho).max()),
            }
        )
    show("Published correlations and tests", rows)

    data, rows = real_data(folder, "nhanes_adults"), []
    for model, missing in [("ppcca", "drop"), ("auto", "drop"), ("auto", "model")]:
        fit = pcca.fit(*data, model=model, missing=missing, progress=False)
        first, second = fit.correlations.estimate[:2]
        rows.append(
            {"model": model, "gaps": missing, "rows": fit.n_rows, "first": first, "second": second}
        )
    show("NHANES adults", rows)


if __name__ == "__main__":
    main(sys.argv[1])

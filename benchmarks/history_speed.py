"""Each kind of event history beside a plain fit with as many rows, in one run.

NUTS is timed from the data frame to the checks, after a small fit has compiled the code.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from event_histories import STUDIES, Weibulls, plain


def timed(make, n: int, method: str, **options) -> dict:
    make(Weibulls(False), np.random.default_rng(0), 300).model.fit("map", progressbar=False)
    began = time.perf_counter()
    model = make(Weibulls(False), np.random.default_rng(1), n, **options).model
    fit = model.fit(method, random_seed=1, progressbar=False)
    found = {"rows": len(model.sample.rows), "seconds": time.perf_counter() - began}
    return found | {"failed": fit.diagnose().failures}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nuts", nargs="*", type=int, default=[500, 3000])
    parser.add_argument("--map", nargs="*", default=list(STUDIES))
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    plain(Weibulls(False), np.random.default_rng(0), 300).model.fit(progressbar=False)
    for n in given.nuts:
        # Subjects who switch have two rows.
        sizes = {name: round(n / 1.29) if name == "start_stop" else n for name in STUDIES}
        table = pd.DataFrame({x: timed(STUDIES[x], size, "nuts") for x, size in sizes.items()}).T
        print(table.assign(ratio=table["seconds"] / table["seconds"]["plain"]), flush=True)
    sizes = {"start_stop": 77_500, "centres": 20_000}
    for name in given.map:
        print(name, timed(STUDIES[name], sizes.get(name, 100_000), "map"), flush=True)


if __name__ == "__main__":
    main()

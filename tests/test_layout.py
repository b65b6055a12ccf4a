"""What the package's design promises to those who extend it."""

import subprocess
import sys
from dataclasses import dataclass, replace

import numpy as np
import pytest
from closed_form import Weibull, study

from gantr_pymc.data import Outcome, Rows, distinct_rows
from gantr_pymc.workflow.folds import make_folds
from gantr_pymc.workflow.validation import shared_sample

IMPORT = """
import tracemalloc, arviz, formulaic, matplotlib.pyplot, numba, nutpie, pymc, scipy.stats
tracemalloc.start()
import gantr_pymc
print(tracemalloc.get_traced_memory()[1])
"""


@dataclass(frozen=True, eq=False, kw_only=True)
class WithSite(Outcome):
    site: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class WithDose(Rows):
    dose: np.ndarray


def twins(site, dose):
    """Twenty rows, each there twice, whose copies differ by these."""
    sample = Weibull("Surv(time, event) ~ age", study(20).iloc[[*range(20)] * 2]).sample
    copy = np.arange(40) // 20
    outcome = WithSite(**vars(sample.outcome), site=site * copy)
    rows = WithDose(**vars(sample.rows), dose=dose * copy)
    return replace(sample, outcome=outcome, rows=rows)


@pytest.mark.parametrize(("site", "dose", "rows"), [(0, 0, 20), (1, 0, 40), (0, 0.5, 40)])
def test_a_new_field_tells_rows_apart(site, dose, rows):
    sample = twins(site, dose)
    assert len(sample.pooled.rows) == rows
    assert len(distinct_rows(sample.rows)[0]) == (40 if dose else 20)


def test_a_new_field_follows_its_rows_into_a_fold():
    sample = twins(1, 0.5)
    folds = make_folds(sample, 4, 0)
    part = folds.spread(sample).subset(folds.codes == 2)
    copy = folds.positions[folds.codes == 2] // 20
    assert part.outcome.site.tolist() == copy.tolist() == (2 * part.rows.dose).tolist()


def test_outcomes_that_differ_in_a_new_field_are_not_compared():
    models = {site: Weibull("Surv(time, event) ~ age", twins(site, 0)) for site in (1, 2)}
    with pytest.raises(ValueError, match="different outcomes"):
        shared_sample(models)


@pytest.mark.slow
def test_importing_allocates_nothing_large():
    peak = subprocess.run([sys.executable, "-c", IMPORT], capture_output=True, check=True).stdout
    assert int(peak) < 25e6  # the modules themselves take about 15 MB

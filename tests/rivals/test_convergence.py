"""With default settings, each rival's chains converge on a real trial."""

import pytest

import gantr_pymc as gantr

RIVALS = [gantr.LDDP, gantr.ErlangMixture, gantr.BetaStacy, gantr.GPHazard, gantr.LogisticGP]

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", RIVALS)
def test_a_default_fit_passes_every_check(kind, veteran):
    fit = kind("Surv(time, event) ~ arm + karno", veteran).fit(random_seed=1, progressbar=False)
    assert fit.diagnose().failures == ""
    assert {"R-hat of curves", "Divergences"} <= set(fit.diagnose().table().index)

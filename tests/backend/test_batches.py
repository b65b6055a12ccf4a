import sys
import threading
import time

import numpy as np
import pytest

from gantr_pymc.backend.batches import end_if_stopped, mean_over, run_all
from gantr_pymc.backend.graphs import building
from gantr_pymc.guards import progress


def test_results_keep_their_order_and_numpys_settings():
    def work(at):
        time.sleep(0.02 * (at == 0))
        return np.log(np.float64(at))

    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        run_all(work, range(5), "")
    assert run_all(work, range(5)[1:], "") == list(np.log([1, 2, 3, 4]))
    assert mean_over(lambda part: np.arange(10.0)[part].sum(), 10, 10**6) == 4.5


def test_an_error_ends_the_long_tasks_too():
    finished = []

    def work(at):
        for _ in range(3000 * at):
            end_if_stopped()
            time.sleep(0.01)
        finished.append(at)
        return 1 / at

    with pytest.raises(ZeroDivisionError):
        run_all(work, range(3), "")
    assert finished == [0]


def test_tasks_stay_on_a_thread_that_holds_the_lock_on_graphs():
    with building():
        assert set(run_all(lambda _: threading.get_ident(), range(4), "")) == {
            threading.get_ident()
        }


@pytest.mark.parametrize(
    ("patience", "wanted", "shown"), [(0.0, True, True), (0.0, False, False), (60.0, True, False)]
)
def test_only_slow_work_shows_a_bar(patience, wanted, shown, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", patience)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with progress.showing(wanted):
        run_all(time.sleep, [0.2, 0.2], "Dozing")
    printed = capsys.readouterr()
    assert ("Dozing" in printed.err, printed.out) == (shown, "")

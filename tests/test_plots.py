import base64
import re
from html.parser import HTMLParser

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from closed_form import Weibull, made_up_fit, study
from sksurv.nonparametric import kaplan_meier_estimator

import gantr_pymc as gantr

pytestmark = pytest.mark.slow

NAME = "bras/é - <i>$1 $"
LEVELS = ["<b>bold</b>", r"$5 \or $6", "_low", "<script>alert(1)</script>"]


@pytest.fixture(scope="module")
def odd_fit():
    data = study(80).rename(columns={"time": "follow-up $t/d$"})
    data[NAME] = pd.Categorical(LEVELS * 20, LEVELS)
    formula = f"Surv(`follow-up $t/d$`, event) ~ `{NAME}` + age"
    return Weibull(formula, data).fit(random_seed=1, progressbar=False)


def shown(figure, monkeypatch):
    """The strings that the figure draws as plain text."""
    renderer, drawn = figure.canvas.get_renderer(), []

    def record(self, gc, x, y, text, prop, angle, ismath=False, mtext=None):
        drawn.extend([] if ismath else [text])

    monkeypatch.setattr(type(renderer), "draw_text", record)
    figure.canvas.draw()
    return drawn


def at_risk_row(ax):
    return [text.get_text() for text in ax.texts][2:]


def test_the_at_risk_table_counts_those_who_leave_at_a_tick():
    data = pd.DataFrame({"time": [6, 6, 12], "event": [1, 0, 1], "age": [1, 2, 4]})
    _, ax = plt.subplots()
    ax.set_xticks([0, 6, 12])
    made_up_fit(data, "Surv(time, event) ~ age").plot_survival(ax=ax)
    assert at_risk_row(ax) == ["3", "3", "1"]


def test_with_delayed_entry_the_counts_rise_and_the_origin_is_shown():
    data = pd.DataFrame({"entry": [2, 3, 5], "time": [7, 8, 8], "event": 1, "age": [1, 2, 4]})
    _, ax = plt.subplots()
    ax.set_xticks([2, 4, 6, 8])
    made_up_fit(data, "Surv(entry, time, event) ~ age").plot_survival(ax=ax)
    assert at_risk_row(ax) == ["1", "2", "3", "2"]
    assert "given survival to 2" in ax.get_ylabel()


@pytest.mark.parametrize("plot", ["plot_survival", "plot_predictive"])
def test_a_later_start_conditions_both_the_fit_and_kaplan_meier(plot):
    data = study(2000)
    ax = getattr(made_up_fit(data, draws=20, spread=0.01), plot)(given=1).axes[0]
    assert "given survival to 1" in ax.get_ylabel()
    late = data[data["time"] > 1]
    _, expected = kaplan_meier_estimator(late["event"], late["time"])
    [steps] = [line for line in ax.lines if line.get_drawstyle() == "steps-post"]
    assert steps.get_ydata()[-1] == pytest.approx(expected[-1])
    for line in ax.lines:
        assert line.get_marker() == "|" or line.get_xydata()[0].tolist() == [1, 1]


def test_a_plotted_curve_is_the_average_over_its_group(veteran_fit, veteran):
    ax = veteran_fit.plot_survival("arm", until=300).axes[0]
    times, curve = [line for line in ax.lines if line.get_linewidth() == 2][1].get_data()
    # A query would move a time just before a step onto the step.
    some = np.flatnonzero(veteran_fit.model.sample.outcome.query(times) == times)[::15]
    draws = veteran_fit.survival(veteran[veteran["arm"] == "test"], times[some])
    # The bootstrap of the 68 subjects adds this Monte Carlo error over 4,000 draws.
    error = np.sqrt(draws.var("subject").mean(["chain", "draw"]) / 69 / 4000)
    assert np.all(abs(curve[some] - draws.mean(["chain", "draw", "subject"])) <= 4 * error + 1e-9)
    assert times[-1] == 300


def test_more_groups_than_a_plot_can_show_are_refused(veteran_map, veteran):
    with pytest.raises(ValueError, match=r"'age' has 40 values, and this can show 8 groups"):
        veteran_map.plot_survival("age")
    with pytest.raises(ValueError, match="9 groups to plot, and the limit is 8"):
        veteran_map.survival_at(veteran[:9], [10, 20]).plot()


@pytest.mark.parametrize(
    "plot",
    [
        lambda fit: fit.plot_survival(NAME),
        lambda fit: fit.plot_predictive(NAME, draws=5),
        lambda fit: gantr.prior_predictive(fit.model, 20).plot_survival(NAME),
        lambda fit: fit.survival_at(gantr.standardise(NAME), [1, 2]).plot(),
    ],
)
def test_names_and_levels_are_plotted_as_typed(odd_fit, plot, monkeypatch):
    assert {NAME, "follow-up $t/d$", *LEVELS} <= set(shown(plot(odd_fit), monkeypatch))


def test_contrasts_are_plotted_with_their_direction(odd_fit, monkeypatch):
    levels = gantr.standardise(NAME)
    expected = {f"{level} / {LEVELS[0]}" for level in LEVELS[1:]}
    assert expected <= set(shown(odd_fit.hazard_ratio(levels).plot(), monkeypatch))
    assert expected <= set(shown(odd_fit.median(levels).ratio().plot(), monkeypatch))


def picture(link):
    found = base64.b64decode(link.removeprefix("data:image/svg+xml;base64,"))
    assert b"<svg" in found
    return found


class Document(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.filterwarnings("error")
def test_a_loaded_fit_reports_everything_and_text_stays_text(odd_fit, tmp_path):
    odd_fit.save(tmp_path / "fit.nc")
    fit = gantr.load(tmp_path / "fit.nc", classes=[Weibull])

    def question(each):
        return each.rmst(gantr.standardise(NAME), 2).difference()

    priors = {"<u>$firm$</u>": {"beta": gantr.Prior.hazard_ratio(0.9, 1.1)}}
    scenarios = fit.scenarios(priors, question, progressbar=False)
    fit.report(tmp_path / "fit.html", estimands=question(odd_fit), scenarios=scenarios)

    page = Document(tmp_path / "fit.html")
    assert not page.tags & {"b", "i", "u", "script", "link"}
    wanted = [NAME, *LEVELS, *priors, "passed all its checks", "rate ~ Gamma", "random_seed=1"]
    assert [text for text in [*wanted, "pymc 6.", "likelihood"] if text not in page.text] == []
    assert len(page.links) == 8
    for link in page.links:
        assert b"<script" not in picture(link)
    assert plt.get_fignums() == []


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_report_s_figures_keep_labels_in_any_script(tmp_path):
    data = study(80).replace({"arm": {"a": "対照", "b": "दवा"}})
    fit = Weibull("Surv(time, event) ~ arm + age", data).fit("map", random_seed=1)
    fit.report(tmp_path / "fit.html")
    curves = picture(Document(tmp_path / "fit.html").links[0]).decode()
    assert ">対照<" in curves
    assert ">दवा<" in curves


def test_a_report_leads_with_a_failed_verdict(odd_fit, tmp_path):
    with pytest.warns(gantr.FitWarning):
        fit = odd_fit.model.fit(draws=30, chains=1, random_seed=1, progressbar=False)
    fit.report(tmp_path / "fit.html")
    text = Document(tmp_path / "fit.html").text
    assert text.index("Do not trust this fit yet") < text.index("subjects")


def test_a_map_report_says_what_it_cannot_show(veteran_map, tmp_path):
    veteran_map.report(tmp_path / "fit.html")
    text = Document(tmp_path / "fit.html").text
    assert "Ratios near one" in text
    assert "has no chains" in text
    assert "Not assessed" in text


def test_results_show_as_tables_in_a_notebook_and_text_stays_text(odd_fit, tmp_path):
    ratios = odd_fit.hazard_ratio(gantr.standardise(NAME))
    for result in odd_fit.model, odd_fit, odd_fit.diagnose(), ratios:
        (tmp_path / "cell.html").write_text(result._repr_html_(), encoding="utf-8")
        page = Document(tmp_path / "cell.html")
        assert page.tags == {"div", "p", "table", "thead", "tbody", "tr", "th", "td"}
        assert isinstance(result, gantr.Diagnosis) or NAME in page.text
    assert not re.search(r"\d\.\d{8}", page.text + repr(ratios))


def test_labels_are_rounded_only_as_far_as_they_stay_apart(odd_fit):
    everyone = gantr.standardise()
    assert odd_fit.survival_at(everyone, [1 / 3, 2]).entries == ["All, time 0.3333", "All, time 2"]
    assert len(set(odd_fit.survival_at(everyone, [1.00001, 1.00002]).entries)) == 2


def test_a_subgroup_forest_has_each_subgroup_s_own_contrast_and_numbers():
    data = study().assign(old=lambda d: d["age"] > 0, site=np.arange(300) % 3)
    fit = made_up_fit(data)
    forest = fit.rmst(gantr.standardise("arm", subgroups=["old", "site"]), 2).difference()
    parts = [gantr.standardise("arm", by=by) for by in (None, "old", "site")]
    tables = [fit.rmst(each, 2).difference().summary().to_numpy() for each in parts]
    np.testing.assert_allclose(forest.summary(), np.vstack(tables))
    assert forest.title.endswith("(the model has no interaction with old, site)")
    ax = forest.plot().axes[0]
    assert [x.get_text() for x in ax.get_yticklabels()][::3] == [
        "All (n = 300)",
        "site = 0 (n = 100)",
    ]
    numbers = re.findall(r"[\d.]+", ax.child_axes[0].get_yticklabels()[0].get_text())
    np.testing.assert_allclose(np.array(numbers, float), tables[0][0, [0, 2, 3]], atol=0.005)


def test_censored_times_are_marked_on_kaplan_meier():
    data = study(40)
    [marks] = [x for x in made_up_fit(data).plot_survival().axes[0].lines if x.get_marker() == "|"]
    times = np.unique(data.query("not event")["time"])
    expected = times, gantr.kaplan_meier(data["time"], data["event"])(times)
    np.testing.assert_allclose(marks.get_data(), expected)

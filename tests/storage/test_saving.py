import datetime
import json
import os
import subprocess
import sys
import zlib
from dataclasses import dataclass
from decimal import Decimal

import arviz as az
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from closed_form import Weibull, made_up_fit, study

import gantr_pymc as gantr
from gantr_pymc.gantr.regressions.custom import Custom
from gantr_pymc.gantr.regressions.latent_risks import LatentRisks
from gantr_pymc.results.diagnostics import Diagnosis
from tests.storage.write_saved_fit import FOLDER, predictions

pytestmark = pytest.mark.slow


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.nc"


@pytest.fixture
def saved(path):
    made_up_fit(study(50)).save(path)
    return path


def load(path):
    return gantr.load(path, classes=[Weibull])


def rewrite(path, change):
    with h5py.File(path, "r+") as file:
        about = json.loads(file.attrs["gantr_fit"])
        change(about)
        file.attrs["gantr_fit"] = text = json.dumps(about)
        file.attrs["gantr_checksum"] = zlib.crc32(text.encode())


def unfitted(model):
    """Prior draws in the place of a fit, which spares compiling the model."""
    posterior = gantr.prior_predictive(model, 10, random_seed=0).posterior
    return gantr.Fit(posterior, Diagnosis(()), "nuts", 0, {})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["veteran_fit", "veteran_map"])
def test_a_loaded_fit_is_whole(name, path, request):
    fit = request.getfixturevalue(name)
    fit.save(path)
    loaded = gantr.load(path)
    xr.testing.assert_equal(loaded.idata, fit.idata)
    assert repr(loaded) == repr(fit)
    assert repr(loaded.model) == repr(fit.model)
    assert loaded.diagnose() == fit.diagnose()
    assert (loaded.refit_options(), loaded.versions) == (fit.refit_options(), fit.versions)
    assert (loaded.model.priors, loaded.model.knots) == ({}, None)
    loaded.save(path)  # the file is not held open
    with az.from_netcdf(path) as tree:
        xr.testing.assert_equal(tree["posterior"]["beta"], fit.idata["posterior"]["beta"])


def test_a_new_process_predicts_the_same_numbers(veteran_map, veteran, path):
    veteran_map.save(path)
    script = (
        "import sys, gantr_pymc as gantr\n"
        "rmst = gantr.load(sys.argv[1]).rmst(gantr.standardise('arm'), 365)\n"
        "print([rmst.draws.values.tolist(), rmst.summary()['estimate'].tolist()])"
    )
    output = subprocess.run([sys.executable, "-c", script, path], capture_output=True, check=True)
    draws, estimates = json.loads(output.stdout)
    rmst = veteran_map.rmst(gantr.standardise("arm"), 365)
    np.testing.assert_allclose(draws, rmst.draws, rtol=1e-13)
    np.testing.assert_allclose(estimates, rmst.summary()["estimate"], rtol=1e-13)


def test_files_from_every_format_still_predict_the_same():
    files = sorted(FOLDER.glob("*.nc"))
    assert files
    for file in files:
        expected = pd.read_csv(file.with_suffix(".csv"), index_col=0)
        np.testing.assert_allclose(predictions(gantr.load(file)), expected, rtol=1e-9)


def test_columns_that_are_asked_for_keep_their_names_and_types(path):
    data = study(12)
    days = pd.date_range("2020-03-01", periods=12, freq="MS")
    extra = {
        "a/b é": pd.Categorical(["z", "y", None] * 4, ["z", "y"], ordered=True),
        "bins": pd.qcut(data["age"], 3),
        "nullable": pd.array([1, None, 2**60] * 4, "Int64"),
        "flag": pd.array([True, None, False] * 4, "boolean"),
        "string": pd.array(["x\0", None, "ü"] * 4, "string"),
        "mixed": [1, "1", 1.5, True, None, (1, 2), [3], Decimal("1.10"), datetime.date.min]
        + [0] * 3,
        "single": np.float32(data["age"]),
        "half": np.float16(data["age"]),
        "date": days.where(days.month != 5),
        "zoned": days.tz_localize("UTC"),
        "month": days.to_period("M"),
        7: np.arange(12, dtype=np.uint8),
    }
    data = pd.concat([data, pd.DataFrame(extra)], axis=1)
    data["time"] = pd.to_timedelta(data["time"], unit="D")
    data.index = pd.MultiIndex.from_arrays([list("aabbccddeeff"), [1] * 12], names=["site", None])
    fit = made_up_fit(data, weights=np.arange(1, 13))
    fit.save(path)
    assert list(load(path).model.sample.frame) == ["time", "event", "arm", "age"]
    fit.save(path, keep=list(data))
    before, after = fit.model.sample, load(path).model.sample
    pd.testing.assert_frame_equal(
        after.frame[list(data)], before.frame.reset_index(drop=True), check_exact=True
    )
    assert list(map(type, after.frame["mixed"])) == list(map(type, before.frame["mixed"]))
    np.testing.assert_array_equal(after.outcome.weights, before.outcome.weights)


def test_priors_options_and_dropped_rows_come_back(veteran, path):
    veteran.loc[:2, "karno"] = np.nan
    formula = "Surv(time / 10, time, event) ~ cr(karno, df=3) + arm + strata(celltype)"
    priors = {"beta": {"arm[T.test]": gantr.Prior.hazard_ratio(0.5, 2)}, "alpha": 5}
    with pytest.warns(UserWarning, match="Dropped 3"):
        model = gantr.GANTR(formula, veteran, priors=priors, nodes=8, missing="drop")
    fit = unfitted(model)
    fit.save(path)
    loaded = gantr.load(path)
    assert repr(loaded.model) == repr(model)
    xr.testing.assert_equal(*(each.survival(veteran[5:9], [9, 99]) for each in (loaded, fit)))


def test_a_later_change_of_defaults_does_not_change_a_saved_fit(saved, monkeypatch):
    defaults = Weibull.default_parameters

    def changed(self):
        return defaults(self) | {"rate": defaults(self)["rate"].with_prior("rate", 9.0)}

    monkeypatch.setattr(Weibull, "default_parameters", changed)
    assert "rate ~ Gamma(alpha=2, beta=2)" in repr(load(saved).model)


def test_a_later_change_of_gantr_s_structure_does_not_either(veteran_map, path, monkeypatch):
    veteran_map.save(path)
    monkeypatch.setattr("gantr_pymc.gantr.baseline.steps._RATIO", 1.1)
    monkeypatch.setattr("gantr_pymc.gantr.baseline.windows._WANDER", 0.9)
    monkeypatch.setattr("gantr_pymc.gantr.baseline.profiles.BEND_SCALE", 0.9)
    model = gantr.load(path).model
    assert model.sample.resolved
    assert model.settings() == veteran_map.model.settings()
    assert model.replace(priors={"delta": 0.5}).structure == veteran_map.model.structure


def test_a_user_s_function_is_asked_for_again_and_checked(veteran, path):
    def blend(columns, middle):
        well = 1 / (1 + np.exp((middle - columns["karno"]) / 10))
        return [well, 1 - well]

    priors = {"middle": gantr.Prior("Normal", mu=60, sigma=10)}
    regression = Custom(blend, ("well", "ill"), priors)
    unfitted(gantr.GANTR("Surv(time, event) ~ karno", veteran, regression=regression)).save(path)
    with pytest.raises(ValueError, match=r"load\(path, function=\.\.\.\)"):
        gantr.load(path)
    with pytest.raises(ValueError, match="Give the same code"):
        gantr.load(path, function=lambda columns, middle: blend(columns, middle + 1))
    assert gantr.load(path, function=blend).model.regression == regression


@dataclass(frozen=True)
class Renamed(LatentRisks):
    pass


def test_a_user_s_classes_are_asked_for_again(veteran, saved):
    with pytest.raises(ValueError, match=r"classes=\[Weibull\]"):
        gantr.load(saved)
    regression = Renamed(("one", "two"))
    unfitted(gantr.GANTR("Surv(time, event) ~ karno", veteran, regression=regression)).save(saved)
    with pytest.raises(ValueError, match=r"classes=\[Renamed\]"):
        gantr.load(saved)
    assert gantr.load(saved, classes=[Renamed]).model.regression == regression


def test_a_failed_save_leaves_the_old_file_whole(saved, monkeypatch):
    old = saved.read_bytes()

    def fill_the_disk(draft, contents):
        draft.write_text("half a file")
        raise OSError("No space left on device")

    monkeypatch.setattr(type(saved), "write_bytes", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        made_up_fit(study(60)).save(saved)
    assert saved.read_bytes() == old
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_saving_over_a_private_file_keeps_it_private(saved):
    saved.chmod(0o600)
    load(saved).save(saved)
    assert saved.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("method", ["save", "report"])
def test_what_cannot_be_written_to_is_not_replaced(saved, method):
    old, write = saved.read_bytes(), getattr(made_up_fit(study(60)), method)
    saved.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"):
        write(saved)
    with pytest.raises(OSError, match="not an ordinary file"):
        write(saved.parent)
    assert (saved.read_bytes(), list(saved.parent.iterdir())) == (old, [saved])


def test_a_report_holds_no_unused_column_or_row_label(path):
    data = study(50).assign(name=[f"Name-{at}" for at in range(50)])
    model = Weibull("Surv(time, event) ~ arm + age", data.set_index("Record-" + data["name"]))
    model.fit("map", draws=50, random_seed=0).report(path)
    assert "Name-" not in path.read_text()


def test_the_column_of_weights_is_saved_and_follows_new_data(path):
    data = study(50).assign(count=np.arange(50) % 3 + 1)
    made_up_fit(data, weights="count").save(path)
    assert load(path).model.replace(data=data[:30]).sample.outcome.weights.sum() == 60


def test_a_fit_whose_formula_is_now_refused_still_opens(saved):
    rewrite(saved, lambda about: about.update(formula="Surv(time, event) ~ arm + age + age^2"))
    assert load(saved).model.sample.design.names == ("arm[T.b]", "age")


def test_a_fit_to_a_subset_under_another_design_is_not_saved(path):
    with pytest.raises(ValueError, match="learnt from other rows"):
        made_up_fit(made_up_fit(study()).model.sample.subset(slice(100))).save(path)


def test_damaged_files_are_refused(saved):
    whole = saved.read_bytes()
    with h5py.File(saved) as file:
        draws = file["posterior/rate"].id.get_chunk_info(0).byte_offset + 100

    def flipped(at):
        return whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]

    setting = whole.index(b'"shape", 1.0') + 9
    for contents in (b"", b"text", whole[: len(whole) // 2], flipped(draws), flipped(setting)):
        saved.write_bytes(contents)
        with pytest.raises(ValueError, match="is damaged"):
            load(saved)


def test_newer_and_foreign_files_are_refused(saved):
    with h5py.File(saved, "r+") as file:
        file.attrs["gantr_format"] = 99
    with pytest.raises(ValueError, match=r"format 99.*Upgrade"):
        load(saved)
    xr.Dataset({"x": 1}).to_netcdf(saved, engine="h5netcdf")
    with pytest.raises(ValueError, match=r"not written by Fit\.save"):
        load(saved)
    with pytest.raises(FileNotFoundError):
        load(saved.with_name("absent.nc"))


@pytest.mark.parametrize("call", ["open({!r}, 'w')", "__import__('pathlib').Path({!r}).touch()"])
def test_a_formula_in_a_file_is_never_run(saved, call):
    marker = saved.with_name("marker")
    formula = f"Surv(time, event) ~ I({call.format(str(marker))})"
    rewrite(saved, lambda about: about.update(formula=formula))
    with pytest.raises(ValueError, match="Cannot rebuild"):
        load(saved)
    assert not marker.exists()


@pytest.mark.parametrize("name", ["this.s", "Weibull", "LatentRisks"])
def test_a_file_can_name_only_this_package_s_models(saved, name):
    rewrite(saved, lambda about: about["model"].update({"class": name}))
    with pytest.raises(ValueError, match="This version has no"):
        gantr.load(saved)
    assert "this" not in sys.modules

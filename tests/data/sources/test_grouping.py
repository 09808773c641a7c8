"""A column such as patient_id gives the groups, without a flag."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from sanain_fast.data.dataset import Hints
from sanain_fast.data.sources import catalogue
from sanain_fast.runs import migrations, run_folder
from sanain_fast.runs.migrations.displayed import DisplayedReading
from tests.cli.runs import QUICK, call, spots, succeeds, without_report, write_npz
from tests.data.saving import read
from tests.tasks.shapes import TINY

X, Y = spots(48)
AT = np.arange(48)
PATIENTS, SLIDES = AT // 4, AT // 2


@pytest.fixture(params=["table", "npz"])
def write(request, tmp_path):
    def table(**columns):
        columns = {"path": [f"{at}.png" for at in AT], "label": Y, **columns}
        for x, name in zip(X, columns["path"], strict=True):
            Image.fromarray(x).save(tmp_path / name)
        rows = [columns, *zip(*columns.values(), strict=True)]
        (tmp_path / "t.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
        return tmp_path / "t.csv"

    def npz(split=None, **columns):
        arrays = {"x": X, "y": Y, **columns}
        if split is not None:
            arrays = {f"{k}_{s}": v[split == s] for k, v in arrays.items() for s in set(split)}
        np.savez(tmp_path / "d.npz", **arrays)
        return tmp_path / "d.npz"

    return table if request.param == "table" else npz


def patients_by_split(data):
    """Take them from the samples' names, which hold their numbers."""
    return [
        {PATIENTS[int(name.strip("#.png"))] for name in split.names}
        for split in data.splits.values()
    ]


def keeps_patients_whole(data):
    return sum(map(len, patients_by_split(data))) == 12


@pytest.mark.parametrize("name", ["patient", "patient_id", "Subject ID", "slide", "lesionIDs"])
def test_such_a_column_is_the_group_unless_none_is_asked_for(write, name):
    data = read(path := write(**{name: PATIENTS}))
    assert keeps_patients_whole(data) and any(f"column {name!r}" in note for note in data.notes)
    assert not keeps_patients_whole(read(path, group_column="none"))


def test_other_columns_are_no_groups(write):
    path = write(patient=AT, slide=AT * 0 + 5, case=AT // 24, patient_age=PATIENTS, lesion=AT % 3)
    assert read(path).splits["train"].groups is None
    assert keeps_patients_whole(read(path, group_column="patient_age"))
    with pytest.raises(ValueError, match="donor"):
        read(path, group_column="donor")


def test_of_several_the_one_that_holds_the_others_is_taken(write):
    assert read(write(slide=SLIDES, patient=PATIENTS)).group_column == "patient"
    assert read(write(group=SLIDES, patient=PATIENTS)).group_column is None
    with pytest.raises(ValueError, match="'slide' and 'patient' group the samples in different"):
        read(path := write(slide=AT % 5, patient=PATIENTS))
    assert keeps_patients_whole(read(path, group_column="patient"))


def test_groups_that_cannot_be_kept_stop_the_run_and_name_the_way_out(write):
    gappy = np.where(AT < 3, "", PATIENTS.astype(str))
    for columns, cause in (
        ({"slide": PATIENTS, "split": np.where(AT < 42, "train", "val")}, "'10' is in both"),
        ({"slide": Y + 5}, "too few groups"),
        ({"slide": gappy}, "empty for 3"),
    ):
        with pytest.raises(ValueError, match=f"{cause}.*--group-column none"):
            read(path := write(**columns))
        assert read(path, group_column="none").splits["train"].groups is None


@pytest.mark.parametrize("write", ["table"], indirect=True)
def test_an_identifier_is_not_a_number_to_learn(write):
    path = write(patient_id=PATIENTS, area=AT / 2)
    path.write_text(path.read_text().replace("label", "count"))
    found = catalogue.read(str(path), hints=Hints(targets="numbers"))
    assert (found.classes, found.group_column) == (("count", "area"), "patient_id")


def test_an_array_of_objects_is_not_passed_over(tmp_path):
    np.savez(path := tmp_path / "d.npz", x=X, y=Y, patient=PATIENTS.astype(object))
    with pytest.raises(ValueError, match="patient may hold the groups, so save it as strings"):
        read(path)


@without_report()
def test_folds_eval_and_resume_keep_the_decision(write, tmp_path):
    train = ("train", "--data", write(patient=PATIENTS), "--out", run := tmp_path / "run")
    out = succeeds(*train, "--epochs", 1, "--folds", 2, *QUICK, *TINY)
    assert "--group-column 'patient'" in out
    for folder in (run, run / "folds/1", run / "folds/2"):
        assert keeps_patients_whole(run_folder.read_config(folder).data())
    assert json.loads(succeeds("eval", run))["groups"] == 1
    status, _, err = call(*train, "--resume", "--group-column", "patient", "--device", "cpu")
    assert (status, "no effect" in err) == (0, False)


def test_a_stored_run_without_groups_gains_none(write):
    path = write(patient=PATIENTS)
    stored = read(path, group_column="none").preprocessing
    assert catalogue.read(str(path), preprocessing=stored).splits["train"].groups is None
    if path.suffix == ".npz":  # where format 2 ignored the flag
        old = replace(stored, reading=DisplayedReading())
        hints = migrations.hints(Hints(group_column="patient"), old)
        assert catalogue.read(str(path), None, old, hints=hints).splits["train"].groups is None


@without_report()
def test_eval_counts_the_patients_of_other_data(write, tmp_path):
    own, run = write_npz(tmp_path / "own.npz"), tmp_path / "run"
    succeeds("train", "--data", own, "--out", run, "--epochs", 1, *QUICK, *TINY)
    scored = ("eval", run, "--data", write(patient=PATIENTS))
    assert json.loads(succeeds(*scored))["groups"] == 12
    assert "groups" not in json.loads(succeeds(*scored, "--group-column", "none"))

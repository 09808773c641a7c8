"""Regression and multi-label classification: their tables, scores and commands."""

import csv
import json

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import sanain_fast as sf
from sanain_fast.data.dataset import Hints
from sanain_fast.data.sources import catalogue
from sanain_fast.tasks.multilabel import Multilabel
from sanain_fast.tasks.regress import Regress
from tests.cli.runs import QUICK, fails, succeeds, without_report, write_npz
from tests.tasks.shapes import TINY, save

FAST = (*QUICK, *TINY, "--augment", 0)


def table(root, header, cells, delimiter=","):
    for at in range(len(cells)):
        save(root / f"{at}.png", np.full((4, 4), at, np.uint8))
    rows = "".join(f"{at}.png{delimiter}{cell}\n" for at, cell in enumerate(cells))
    (root / "t.csv").write_text(f"path{delimiter}{header}\n{rows}")
    return root / "t.csv"


def read(path, **hints):
    """Return the kind of targets, their names, and the labels in the order of the files."""
    data = catalogue.read(str(path), hints=Hints(**{"targets": None, **hints}))
    split = data.splits["train"]
    order = np.argsort(split.names) if split.names else slice(None)
    return data.targets, data.classes, split.labels[order].tolist()


@pytest.mark.parametrize(
    ("header", "cells", "hints", "expected"),
    [
        ("label", ["1.5", "-2", "3e2"], {}, ("numbers", ("label",), [[1.5], [-2], [300]])),
        ("label", ["1", "2", "3"], {}, ("class", ("1", "2", "3"), [0, 1, 2])),
        ("label", ["0.5", "1.5"] * 2, {}, ("class", ("0.5", "1.5"), [0, 1, 0, 1])),
        ("age", ["1", "2"], {"targets": "numbers"}, ("numbers", ("age",), [[1], [2]])),
        ("a,b,c", ["1,2,x"], {"label_column": "b,a"}, ("numbers", ("b", "a"), [[2, 1]])),
        ("label", ["a|b", "b", ""], {}, ("labels", ("a", "b"), [[1, 1], [0, 1], [0, 0]])),
        ("label", ["a;b", "a;c"], {}, ("class", ("a;b", "a;c"), [0, 1])),
        (
            "label",
            ['"a, b"', "c"],
            {"targets": "labels"},
            ("labels", (*"abc",), [[1, 1, 0], [0, 0, 1]]),
        ),
        (
            "a,b",
            ["TRUE,0", "no,1"],
            {"label_column": "a,b"},
            ("labels", (*"ab",), [[1, 0], [0, 1]]),
        ),
    ],
)
def test_tables(tmp_path, header, cells, hints, expected):
    assert read(table(tmp_path, header, cells), **hints) == expected


def test_decimal_commas(tmp_path):
    assert read(table(tmp_path, "label", ["1,5", "2"], ";"))[2] == [[1.5], [2]]
    with pytest.raises(ValueError, match="may mark thousands"):
        read(table(tmp_path, "label", ["1,500", "2"], ";"))


@pytest.mark.parametrize(
    ("cell", "targets", "message"),
    [
        ("1,", "numbers", "line 3: the b is empty"),
        ("1,NaN", "numbers", "line 3: the b 'NaN' is not a number"),
        ("1,1e40", "numbers", "line 3: the b '1e40' is not a number"),
        ("-1,1", "labels", "line 3: the a '-1' is neither 0 nor 1"),
    ],
)
def test_a_bad_cell_is_named(tmp_path, cell, targets, message):
    with pytest.raises(ValueError, match=message):
        read(table(tmp_path, "a,b", ["0,1", cell]), targets=targets)


@pytest.mark.parametrize(
    ("y", "kind", "names"),
    [
        ([0.5, 1, 2], "numbers", ("value",)),
        ([[0, 2], [1, 1], [3, 0]], "numbers", ("value_0", "value_1")),
        ([[0, 1], [1, 1], [0, 0]], "labels", ("0", "1")),
        ([[0, 1], [1, 0], [0, 1]], "class", ("0", "1")),
        ([0.0, 1.0, 1.0], "class", ("0", "1")),
    ],
)
def test_arrays(tmp_path, y, kind, names):
    np.savez(tmp_path / "d.npz", x=np.arange(48).reshape(3, 4, 4), y=y)
    assert read(tmp_path / "d.npz")[:2] == (kind, names)


def test_scores():
    task = Regress(("a", "b"), {"centre": [0, 0], "spread": [1, 10]})
    labels, kept = (
        np.float32([[0, 10], [2, 10], [4, 10]]),
        torch.tensor([[1.0, 10], [2, 13], [3, 10]]),
    )
    details = task.details(kept, labels)
    assert details == {"value_mae": {"a": 2 / 3, "b": 1}, "value_r2": {"a": pytest.approx(0.75)}}
    assert task.scores(kept, labels)["mae"] == pytest.approx(5 / 6)
    assert task.adopt(labels, ("b", "a")).tolist() == labels[:, ::-1].tolist()

    labels = np.float32([[1, 0, 0], [1, 1, 0], [0, 0, 0], [0, 1, 0]])
    kept = torch.tensor([[2.0, -1, -1], [-1, 3, -1], [1, -2, -1], [-3, 1, -1]])
    assert Multilabel((*"abc",)).details(kept, labels) == {
        "label_auc": {"a": 0.75, "b": 1},
        "label_f1": {"a": 0.5, "b": 1},
    }


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Tiles whose red and green are numbers, and labels where they are high."""
    root, rng = tmp_path_factory.mktemp("rows"), np.random.default_rng(0)
    lines = ["path,red,=green,label"]
    for at in range(80):
        high = rng.integers(0, 2, 2)
        red, green = 120 * high + rng.integers(0, 80, 2)
        save(
            root / f"{at}.png",
            (rng.integers(0, 20, (8, 8, 3)) + np.array([red, green, 0])).astype(np.uint8),
        )
        label = ";".join(name for name, own in zip(("=r", "g"), high, strict=True) if own)
        lines.append(f"{at}.png,{5000 + 10 * red},{green / 1000},{label}")
    (root / "t.csv").write_text("\n".join(lines))
    return root


def trained(root, name, *flags):
    out = succeeds(
        "train", "--data", root / "t.csv", "--out", root / name, "--epochs", 12, *FAST, *flags
    )
    metrics = json.loads((root / name / "metrics.json").read_text())
    assert json.loads(succeeds("eval", root / name))["test_loss"] == pytest.approx(
        metrics["test_loss"], 1e-4
    )
    succeeds("export", root / name, "--format", "torch")
    model = sf.load(root / name)
    x = torch.stack([model.preprocess(root / f"{at}.png") for at in range(3)])
    exported = torch.export.load(root / name / "model.pt2").module()
    assert_close(exported(x), outputs := model(x).detach(), atol=1e-4, rtol=1e-4)
    return out, metrics, outputs, (root / name / "report.html").read_text("utf-8")


def test_regression_answers_in_the_labels_units(root):
    out, metrics, outputs, page = trained(root, "regress", "--label-column", "red,=green")
    assert "task: regress" in out and min(metrics["value_r2"].values()) > 0.8
    header, row = csv.reader(succeeds("predict", root / "regress", root / "0.png").splitlines())
    assert header == ["path", "red", "'=green"] and "Predicted against true" in page
    assert list(map(float, row[1:])) == pytest.approx(outputs[0].tolist(), rel=1e-4)
    assert "no probabilities" in fails(
        "predict", root / "regress", root / "0.png", "--probabilities"
    )


def test_several_labels(root):
    out, metrics, outputs, page = trained(root, "labels")
    assert "task: multilabel" in out and metrics["test_auc"] > 0.95 and "ROC" in page
    paths = [root / f"{at}.png" for at in range(3)]
    rows = csv.DictReader(
        succeeds("predict", root / "labels", *paths, "--probabilities").splitlines()
    )
    for row, (red, green) in zip(rows, (outputs > 0).tolist(), strict=True):
        assert row["labels"] == ";".join(["'=r"] * red + ["g"] * green)
        assert (float(row["p_g"]) > 0.5) == green


@pytest.mark.parametrize(
    "flags",
    [("--mirrors", "--pose", "learned", "--method", "backbone"), (), ("--backbone", "small")],
)
@without_report()
def test_embeddings_are_invariant_and_follow_the_rows(tmp_path, flags):
    data, run, out = write_npz(tmp_path / "d.npz"), tmp_path / "run", tmp_path / "e.npy"
    succeeds("train", "--data", data, "--out", run, "--epochs", 1, *FAST, *flags)
    x = np.load(data)["x"][:3]
    np.save(tmp_path / "x.npy", np.concatenate([x, np.rot90(x, 1, (1, 2))]))
    rows = succeeds("predict", run, tmp_path / "x.npy", "--embeddings", out, "--batch-size", 4)
    found = torch.from_numpy(np.load(out))
    assert len(found) == rows.count("\n") - 1 == 6 and (found[0] - found[1]).abs().max() > 0.01
    assert_close(found[:3], found[3:], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "12", "-1,000,000"], [1234.5, 12, -1e6]),
        (["1,500", "2.5", "3"], [1500, 2.5, 3]),
        (["1.234,5", "1.500", "0,25"], [1234.5, 1500, 0.25]),
        (["1\u202f234,5", "2\xa0000", "\u22123"], [1234.5, 2000, -3]),
        (["1'234.5", "12’000", "1,23,456.5"], [1234.5, 12000, 123456.5]),
        (["12.5%", "7 %", "0"], [12.5, 7, 0]),
        (["(1,234.50)", "2.5-", "($0)"], [-1234.5, -2.5, 0]),
        (["1.5 µm", "2 µm", "1 000 µm"], [1.5, 2, 1000]),
        (["-4.5°C", "20 °C", "0"], [-4.5, 20, 0]),
        (["12%", "7%", "100%"], [12, 7, 100]),
        (["$1,200.50", "-$3", "$ 4"], [1200.5, -3, 4]),
        (["1.200,50 €", "3 €", "1,5E+2 €"], [1200.5, 3, 150]),
    ],
)
def test_numbers_as_spreadsheets_show_them(tmp_path, cells, values):
    kind, _, found = read(table(tmp_path, "label", cells, ";"))
    assert (kind, found) == ("numbers", [[value] for value in values])


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["12.5%", "0.3"], "'0.3' have different units|'12.5%' have different units"),
        (["1,5", "2.5"], "'1,5' has a decimal comma, but '2.5' a decimal point"),
        (["a, b|c", "a|c", "b"], "'a, b' may be one label or several"),
        ([str(18 + at // 3) for at in range(63)], "21 whole numbers from 18 to 38, which may be"),
    ],
)
def test_labels_that_can_be_read_in_two_ways_are_refused(tmp_path, cells, cause):
    with pytest.raises(ValueError, match=cause):
        read(table(tmp_path, "label", cells, ";"))


def test_many_whole_numbers_are_amounts_unless_they_number_classes(tmp_path):
    assert read(table(tmp_path, "label", [str(7 * at) for at in range(24)]))[0] == "numbers"
    assert read(table(tmp_path, "label", [str(at // 3) for at in range(63)]))[0] == "class"
    assert read(table(tmp_path, "label", ["1 oak", "2 elm", "3 fir", "4 ash"]))[0] == "class"


@pytest.mark.parametrize("form", ["table", "npz"])
@pytest.mark.parametrize(
    ("y", "kind"),
    [
        (7 * np.arange(20), "class"),
        (7 * np.arange(21), "numbers"),
        (np.arange(30).repeat(2), "numbers"),
        (np.arange(1, 22).repeat(3), "class"),
        (np.arange(18, 39).repeat(3), None),
    ],
)
def test_tables_and_arrays_have_one_rule_for_whole_numbers(tmp_path, form, y, kind):
    if form == "table":
        path = table(tmp_path, "label", y)
    else:
        np.savez(path := tmp_path / "d.npz", x=np.ones((len(y), 4, 4)), y=y)
    if kind:
        assert read(path)[0] == kind
    else:
        with pytest.raises(ValueError, match=rf"{path.name}: .* from 18 to 38, .*--task regress"):
            read(path)
        assert read(path, targets="class")[0] == "class"


@pytest.mark.parametrize("classes", [100, 1000])
def test_large_sets_of_class_indices_stay_classes(tmp_path, classes):
    y = np.arange(classes)  # which occur three times only if all splits are counted
    x = np.ones((classes, 4, 4), np.uint8)
    np.savez(tmp_path / "d.npz", x=x, y=y, x_val=x, y_val=y, x_test=x, y_test=y)
    assert read(tmp_path / "d.npz")[:2] == ("class", tuple(map(str, y)))


@without_report()
def test_a_comma_beside_semicolons_belongs_to_the_name(tmp_path):
    data = table(tmp_path, "label", ['"Mass, benign;Nodule"', "Nodule", '"Mass, benign"'] * 4)
    assert read(data)[2][:2] == [[1, 1], [0, 1]]
    succeeds("train", "--data", data, "--out", run := tmp_path / "run", "--epochs", 1, *FAST)
    assert sf.load(run).classes == ("Mass, benign", "Nodule")
    (other := tmp_path / "other.csv").write_text('path,label\n0.png,"Mass, benign"\n')
    assert "Mass, benign" in json.loads(succeeds("eval", run, "--data", other))["label_f1"]
    stored = json.loads((run / "metrics.json").read_text())["test_loss"]
    assert json.loads(succeeds("eval", run))["test_loss"] == pytest.approx(stored, 1e-4)


@without_report()
def test_a_run_that_split_its_labels_at_commas_rebuilds_its_splits(tmp_path, monkeypatch):
    data = table(tmp_path, "label", ['"Mass, benign;Nodule"', "Nodule", '"Mass, benign"'] * 4)
    with monkeypatch.context() as patch:  # as runs of format 2 did
        patch.setattr("sanain_fast.data.sources.cells.commas_separate", lambda _: True)
        succeeds("train", "--data", data, "--out", run := tmp_path / "run", "--epochs", 1, *FAST)
    assert sf.load(run).classes == ("Mass", "Nodule", "benign")
    stored = json.loads((run / "metrics.json").read_text())["test_loss"]
    assert json.loads(succeeds("eval", run))["test_loss"] == pytest.approx(stored, 1e-4)

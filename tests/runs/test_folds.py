import json
import statistics

import pytest
from PIL import Image
from torch.testing import assert_close

from sanain_fast.evaluation import figures
from sanain_fast.runs import folds, run_folder
from sanain_fast.runs.checkpoint import State
from tests.cli.runs import QUICK, call, checkpoint, fails, spots, succeeds, write_npz


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


@pytest.fixture
def train(tmp_path, narrow):
    return ("train", "--data", write_npz(tmp_path / "d.npz", 30), *QUICK, "--out")


def test_each_sample_is_tested_once_and_the_scores_are_summed_up(train, tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "chart", lambda *_, **__: "")  # for speed
    run = tmp_path / "run"
    out = succeeds(*train, run, "--folds", 3, "--epochs", 1)
    folders, tested = [run / "folds" / number for number in "123"], []
    for folder in folders:
        splits = run_folder.read_config(folder).data().splits
        assert len({name for split in splits.values() for name in split.names}) == 30
        assert splits["test"].labels.mean() == 0.5
        tested += splits["test"].names
    assert len(tested) == len(set(tested)) == 30

    summary = metrics(run)["cross_validation"]
    for key in ("test_error", "test_loss"):
        values = [metrics(folder)[key] for folder in folders]
        expected = {"mean": statistics.mean(values), "std": statistics.stdev(values)}
        assert summary[key].pop("folds") == values
        assert summary[key] == pytest.approx(expected)
    assert json.loads(succeeds("eval", folders[2]))["test_loss"] == pytest.approx(values[2])
    line = "mean {mean:.2f}%, standard deviation {std:.2f}".format(**summary["test_error"])
    assert line in out and line in (run / "report.html").read_text("utf-8")


def test_a_fold_sees_nothing_of_its_groups_or_the_given_test(tmp_path, narrow, no_reports):
    lines, run = ["path,label,group,split"], tmp_path / "run"
    for index, (x, y) in enumerate(zip(*spots(52), strict=True)):
        Image.fromarray(x).save(tmp_path / f"{index}.png")
        lines.append(f"{index}.png,{y},{index // 4},{'train' if index < 48 else 'test'}")
    (tmp_path / "t.csv").write_text("\n".join(lines))
    train = ("train", "--data", tmp_path / "t.csv", "--out", run, "--epochs", 1, *QUICK)
    assert "13 folds need as many groups, but there are 12" in fails(*train, "--folds", 13)
    succeeds(*train, "--folds", 3)
    configs, tested = [run_folder.read_config(run / "folds" / number) for number in "123"], []
    for config in configs:
        splits = config.data().splits
        assert sum(map(len, splits.values())) == 48
        assert sum(len(set(split.groups)) for split in splits.values()) == 12
        tested += set(splits["test"].groups)
    assert sorted(map(int, tested)) == list(range(12))
    assert len({repr(config.preprocessing.statistics) for config in configs}) == 3
    assert run_folder.read_config(run).samples["test"] == 4


def test_a_run_stopped_in_a_fold_ends_as_an_unbroken_one(train, tmp_path, monkeypatch, no_reports):
    flags, save = ("--folds", 2, "--epochs", 2), State.save
    whole, broken, plain = (tmp_path / name for name in ("whole", "broken", "plain"))

    def stop(state, folder):
        save(state, folder)
        if folder.name == "2":
            raise KeyboardInterrupt

    succeeds(*train, whole, *flags)
    with monkeypatch.context() as patch:
        patch.setattr(State, "save", stop)
        assert call(*train, broken, *flags)[0] == 130
    assert succeeds(*train, broken, "--resume").count("epoch 1/2") == 1
    assert metrics(broken)["cross_validation"] == metrics(whole)["cross_validation"]
    succeeds(*train, plain, "--epochs", 2)
    assert_close(checkpoint(broken), checkpoint(plain), rtol=0, atol=0)


def test_folds_are_replaced_with_their_run_and_only_when_asked(train, tmp_path, no_reports):
    run = tmp_path / "run"
    succeeds(*train, run, "--folds", 2, "--epochs", 1)
    (run / "folds/1/notes.txt").write_text("mine")
    assert "31 folds need as many samples" in fails(*train, run, "--folds", 31, "--overwrite")
    assert "cross_validation" in metrics(run)
    succeeds(*train, run, "--epochs", 1, "--overwrite")
    assert [path.name for path in (run / "folds").rglob("*")] == ["1", "notes.txt"]


def test_a_score_is_summed_up_over_the_folds_that_have_it():
    found = folds.summary([{"test_iou": 0.5}, {"test_dice": 0.25}, {"test_dice": 0.75}])
    spread = pytest.approx(0.125**0.5)
    assert found == {"test_dice": {"mean": 0.5, "std": spread, "folds": [None, 0.25, 0.75]}}

import numpy as np
import pytest

from sanain_fast.data.dataset import Data, Hints, Split, hold_out
from sanain_fast.data.preprocess.preprocessing import Preprocessing
from sanain_fast.data.sources import catalogue
from sanain_fast.data.splits.splitting import fold_numbers, held_out
from sanain_fast.tasks.task import task_for, task_named


def patients(seed, mixed):
    """Return the labels and groups of 60 patients with 1 to 8 samples, in 3 unequal classes."""
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.repeat(np.arange(60), rng.integers(1, 9, 60)))
    classes = np.repeat([0, 1, 2], [35, 15, 10])
    return rng.choice(classes, len(groups)) if mixed else classes[groups], groups.astype(str)


@pytest.mark.parametrize("mixed", [False, True])
def test_a_cut_keeps_groups_whole_and_classes_balanced(mixed):
    for seed in range(10):
        labels, groups = patients(seed, mixed)
        rest, held = hold_out(Split(labels, labels, float, groups=groups), 0.2, seed)
        assert len(rest) + len(held) == len(labels) and not set(rest.groups) & set(held.groups)
        np.testing.assert_allclose(np.bincount(held.labels) / np.bincount(labels), 0.2, atol=0.09)

        numbers = fold_numbers(labels, groups, 5, seed)
        assert len(set(zip(groups, numbers, strict=True))) == 60
        for fold in range(5):
            shares = np.bincount(labels[numbers == fold]) / np.bincount(labels)
            np.testing.assert_allclose(shares, 0.2, atol=0.09)


def test_a_class_gives_up_one_large_group_but_never_its_last():
    labels, groups = np.repeat([0, 0, 0, 1], [9, 8, 9, 9]), np.repeat(list("abcd"), [9, 8, 9, 9])
    assert set(groups[held_out(labels, groups, 0.1, 0)]) == {"b"}


def test_folds_without_groups_are_stratified_and_seeded():
    labels = np.repeat([0, 1], [9, 3])
    first, again, other = (fold_numbers(labels, None, 3, seed).tolist() for seed in (0, 0, 1))
    assert first == again != other
    assert sorted(first[:9]) == [0, 0, 0, 1, 1, 1, 2, 2, 2] and sorted(first[9:]) == [0, 1, 2]
    with pytest.raises(ValueError, match="3 folds need as many groups, but there are 2"):
        fold_numbers(labels, labels, 3, 0)


def cut(labels, groups, targets, seed, guards_splits=True):
    names = tuple("abc")
    read = Preprocessing(1, (8, 8))
    whole = Split(np.arange(len(labels)), labels, float, groups=groups)
    data = Data(
        {"train": whole}, names, read, targets=targets, hints=Hints(guards_splits=guards_splits)
    )
    return catalogue.complete(data, "", seed, task_named(task_for(targets))(names).strata)


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("targets", ["class", "labels", "mask"])
def test_every_split_holds_every_class(targets, grouped):
    """The rare classes are in 8 and in 3 of 100 samples, and those lie in 3 groups or more."""
    classes = np.zeros(100, np.int64)
    classes[:24:3], classes[[50, 60, 70]] = 1, 2
    labels = classes if targets == "class" else np.eye(3, dtype=np.int64)[classes]
    for seed in range(30):
        data = cut(labels, np.arange(100) // 4 if grouped else None, targets, seed)
        assert [{*classes[split.items]} for split in data.splits.values()] == [{0, 1, 2}] * 3
        assert len(data.splits["train"]) >= 64 and not data.warnings
        if grouped:
            assert sum(len({*split.groups}) for split in data.splits.values()) == 25


@pytest.mark.parametrize("targets", ["labels", "mask"])
def test_a_class_of_one_sample_is_trained_on_and_a_second_is_tested(targets):
    labels = np.zeros((20, 3), np.int64)
    labels[:, 0] = labels[4, 1] = labels[[7, 9], 2] = 1
    for seed in range(30):
        data = cut(labels, None, targets, seed)
        counts = [split.labels[:, 1:].sum(0).tolist() for split in data.splits.values()]
        assert counts == [[1, 1], [0, 0], [0, 1]]
        assert "'b' has too few samples for the test split" in data.warnings[0]


def test_an_older_run_keeps_a_cut_that_lacks_a_class():
    labels = np.zeros((100, 3), np.float32)
    labels[:, 0] = labels[:3, 1] = 1
    test = cut(labels, None, "labels", 0, guards_splits=False).splits["test"]
    expected = held_out(np.zeros(100, np.int64), None, 0.1, 0)
    assert np.array_equal(test.items, np.flatnonzero(expected)) and not test.labels[:, 1].any()

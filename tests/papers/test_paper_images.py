import gzip
import os
import pickle
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.io import savemat

from sanain_fast.data.sources import catalogue
from sanain_fast.papers.data import imagenet, mnist
from tests.papers import paper_files as files


def pixels(split):
    return (255 * split.batch(np.arange(len(split)))[0]).round().byte().movedim(1, -1).numpy()


def refused(source, *words):
    with pytest.raises(ValueError) as caught:
        catalogue.read(str(source))
    assert all(word in str(caught.value) for word in words), caught.value


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize("name", ["mnist", "affnist", "sim2mnist", "cifar10", "imagenet"])
def test_a_folder_is_recognised_and_an_empty_one_is_told_what_to_hold(name, tmp_path):
    wanted = {"mnist": "idx3", "affnist": "1.mat", "cifar10": "cifar-10-batches-py"}
    refused(f"{name}:{tmp_path}", wanted.get(name, "npz" if name == "sim2mnist" else "class"))
    getattr(files, f"write_{name}")(tmp_path)
    assert catalogue.canonical(str(tmp_path)) == f"{name}:{tmp_path}"


def test_a_folder_with_two_sets_needs_a_name(tmp_path):
    refused(files.write_cifar10(files.write_mnist(tmp_path)), "mnist and cifar10")


def test_mnist_gives_its_digits_however_they_were_unzipped(tmp_path):
    path = files.write_mnist(tmp_path) / "train-images-idx3-ubyte.gz"
    images, labels = files.some_digits(60)
    for name in (path.name, "train-images.idx3-ubyte", None):
        train = catalogue.read(str(tmp_path)).splits["train"]
        assert (pixels(train)[..., 0] == images).all() and (train.labels == labels).all()
        path.unlink()
        if name:
            (path := tmp_path / name).write_bytes(files.idx(images))
    refused(tmp_path, "train-images-idx3-ubyte is missing")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t10k-images-idx3-ubyte.gz", gzip.compress(bytes(999))[:20], "ended before"),
        ("t10k-images-idx3-ubyte.gz", files.idx(np.zeros((10, 28, 28)))[:-1], "7,839 follow"),
        ("t10k-images-idx3-ubyte.gz", files.idx(np.zeros(10)), "not that of images"),
        ("t10k-labels-idx1-ubyte", files.idx(np.zeros(9)), "9 labels for 10 images"),
        ("t10k-labels-idx1-ubyte", files.idx(np.arange(1, 11)), "label 10"),
    ],
    ids=["gzip", "short", "swapped", "count", "label"],
)
def test_a_bad_idx_file_is_named(name, content, cause, tmp_path):
    (files.write_mnist(tmp_path) / name).write_bytes(content)
    refused(tmp_path, name, cause)


@pytest.mark.parametrize(
    ("name", "side", "counts"), [("affnist", 40, [50, 10, 10]), ("sim2mnist", 96, [10, 5, 50])]
)
def test_generated_sets_repeat_and_share_no_digit(name, side, counts, tmp_path):
    first, second = (
        catalogue.read(f"{name}-style:{files.write_mnist(tmp_path)}") for _ in range(2)
    )
    assert [len(split) for split in first.splits.values()] == counts
    assert first.preprocessing.shape == (1, side, side) and "-style" in first.notes[0]
    assert (pixels(first.splits["test"]) == pixels(second.splits["test"])).all()
    labels = np.concatenate([split.labels for split in first.splits.values()])
    assert (labels == np.arange(sum(counts)) % 10).all()


def test_sim2mnist_style_covers_its_scales_angles_and_places():
    bar = np.zeros((300, 28, 28), np.uint8)
    bar[:, 12:16, 4:24] = 255
    images = mnist.generate(bar, mnist.sim2mnist_style, 0).reshape(300, -1) / 255
    assert (mnist.generate(bar[:1], mnist.sim2mnist_style, 1).ravel() / 255 != images[0]).any()
    points, ink = np.arange(96**2) % 96 + 1j * (np.arange(96**2) // 96), images.sum(1)
    centres = images @ points / ink
    angles = np.angle(images @ points**2 / ink - centres**2) / 2
    scales = np.sqrt(ink / 80)
    assert [scales.min(), scales.max()] == pytest.approx([1, 2.4], abs=0.05)
    assert np.histogram(angles, 4, (-np.pi / 2, np.pi / 2))[0].min() > 50
    assert centres.real.min() < 15 and centres.imag.max() > 80


def test_affnist_keeps_rows_and_labels(tmp_path):
    images, labels = files.coloured(10, 40)
    path = files.write_affnist(tmp_path) / "test_batches" / "1.mat"
    files.write_affnist_batch(path, images[..., 0], labels)
    data = catalogue.read(str(tmp_path))
    assert {name: len(s) for name, s in data.splits.items()} == {"train": 20, "val": 10, "test": 10}
    assert (pixels(data.splits["test"]) == images[..., :1]).all()
    assert (data.splits["test"].labels == labels).all()

    cut(path)
    refused(tmp_path, str(path), "affNIST batch")
    savemat(path, {"other": 1})
    refused(tmp_path, str(path), "lacks 'affNISTdata'")
    files.write_affnist_batch(path, images[:, :28, :28, 0], labels)
    refused(tmp_path, str(path), "784×10")
    files.write_affnist_batch(path, images[..., 0], labels + 1)
    refused(tmp_path, str(path), "label 10")


def test_sim2mnist_has_its_three_splits(tmp_path):
    data = catalogue.read(str(files.write_sim2mnist(tmp_path)))
    assert data.preprocessing.shape == (1, 96, 96) and set(data.splits) == {"train", "val", "test"}
    assert data.splits["val"].labels.tolist() == list(range(10))


@pytest.mark.parametrize("version", ["python2", 2, 4, 5, "binary"])
def test_every_version_of_cifar10_gives_the_same_images(version, tmp_path):
    images, labels = files.coloured(10, 32)
    rows = images.transpose(0, 3, 1, 2).reshape(10, -1)
    if version == "binary":
        np.c_[labels, rows].astype(np.uint8).tofile(tmp_path / "test_batch.bin")
    elif version == "python2":
        content = files.python2_batch(images, labels)
        assert (pickle.loads(content, encoding="bytes")[b"data"] == rows).all()
        (tmp_path / "test_batch").write_bytes(content)
    else:
        batch = {b"data": rows, b"labels": labels.tolist()}
        (tmp_path / "test_batch").write_bytes(pickle.dumps(batch, version))
    data = catalogue.read(str(tmp_path))
    assert (pixels(data.splits["test"]) == images).all()
    assert (data.splits["test"].labels == labels).all()
    assert "data_batch_1 is missing" in data.notes[0]

    cut(path := next(tmp_path.iterdir()))
    path.write_bytes(path.read_bytes()[:-1])
    refused(tmp_path, str(path), "CIFAR-10 batch")


def test_a_cifar10_batch_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "test_batch").write_bytes(pickle.dumps({"data": Trap()}))
    refused(tmp_path, "test_batch", "mkdir")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("name", "loader"), [("mnist", "MNIST"), ("cifar10", "CIFAR10")])
def test_without_a_path_torchvision_downloads_once(name, loader, tmp_path, monkeypatch):
    def offline(root, download):
        raise RuntimeError("no route")

    def online(root, download):
        assert download
        getattr(files, f"write_{name}")(Path(root, "MNIST/raw" if name == "mnist" else ""))

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setitem(sys.modules, "torchvision.datasets", stand_in := SimpleNamespace())
    setattr(stand_in, loader, offline)
    refused(name, "no route", "put ", f"in {tmp_path / 'sanain-fast'}")
    for fetch in (online, offline):
        setattr(stand_in, loader, fetch)
        assert len(catalogue.read(name).splits["test"]) == 10


def test_imagenet_streams_crops_in_training_and_tests_on_val(tmp_path):
    data = catalogue.read(str(files.write_imagenet(tmp_path)), size=16)
    train, val, test = (data.splits[name] for name in ("train", "val", "test"))
    assert train.streams and test.streams
    assert all(name.startswith("val/") for name in test.names)
    assert len(train) + len(val) == 12 and not set(train.names) & set(val.names)
    ((here, _),), ((there, _),), ((later, _),) = (
        train.batches(10, key=(epoch,), workers=workers)
        for epoch, workers in ((1, 0), (1, 1), (2, 0))
    )
    assert here.shape == (10, 3, 16, 16) and here.equal(there) and not here.equal(later)
    assert test.batch([0], (1,))[0][0].equal(data.preprocessing(tmp_path / test.names[0]))


def test_a_crop_has_its_area_place_and_mirror():
    x, draws = torch.rand(1, 3, 8, 8), torch.tensor([[0.17 / 0.92, 0.5, 1, 0, 0]])
    torch.testing.assert_close(imagenet.RandomCrop((4, 4))(x, draws), x[..., :4, 4:].flip(3))

"""Small samples of the paper's data sets, written in their real file formats."""

import gzip
import pickle
import struct

import numpy as np
import trimesh
from PIL import Image
from scipy.io import savemat

from sanain_fast.data.sources import digits, distortions
from sanain_fast.papers.data import mnist

SYNSETS = ("02691156", "02747177", "04379243")


def some_digits(count, seed=0):
    split = digits.upright()
    chosen = np.random.default_rng(seed).permutation(len(split))
    by_class = [chosen[split.labels[chosen] == label][:500] for label in range(10)]
    chosen = np.array([by_class[index % 10][index // 10] for index in range(count)])
    return split.items[chosen], split.labels[chosen]


def coloured(count, side, classes=10, seed=0):
    """Noise around a colour that tells the class."""
    labels = np.arange(count) % classes
    colours = np.random.default_rng(0).integers(200, size=(classes, 3))
    noise = np.random.default_rng(seed).integers(56, size=(count, side, side, 3))
    return (colours[labels][:, None, None] + noise).astype(np.uint8), labels


def idx(array):
    header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
    return header + array.astype(np.uint8).tobytes()


def write_mnist(root, train=60):
    root.mkdir(parents=True, exist_ok=True)
    for seed, (split, count) in enumerate((("train", train), ("t10k", train // 6))):
        images, labels = some_digits(count, seed)
        (root / f"{split}-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(images)))
        (root / f"{split}-labels-idx1-ubyte").write_bytes(idx(labels))
    return root


def write_affnist_batch(path, images, labels):
    path.parent.mkdir(parents=True, exist_ok=True)
    record = {
        "human_readable_transform": np.zeros((6, len(images))),
        "image": images.reshape(len(images), -1).T,
        "label_one_of_n": labels == np.arange(10)[:, None],
        "label_int": labels[None].astype(np.uint8),
    }
    savemat(path, {"affNISTdata": record}, do_compression=True)


def write_affnist(root, train=20):
    for seed, (split, count) in enumerate((("training", train), ("validation", 10), ("test", 10))):
        images, labels = some_digits(count, seed)
        images = mnist.generate(images, distortions.affnist_style, seed)
        write_affnist_batch(root / f"{split}_batches" / "1.mat", images, labels)
    return root


def write_sim2mnist(root, train=20):
    root.mkdir(parents=True, exist_ok=True)
    stored = {}
    for seed, (split, count) in enumerate((("train", train), ("validation", 10), ("test", 10))):
        images, labels = some_digits(count, seed)
        stored[f"x_{split}"] = mnist.generate(images, mnist.sim2mnist_style, seed) / np.float32(255)
        stored[f"y_{split}"] = np.eye(10)[labels]
    np.savez(root / "sim2mnist.npz", **stored)
    return root


def python2_batch(images, labels):
    """Spell out a batch as Python 2 pickled the real ones, with pixels in a byte string."""
    pixels = images.transpose(0, 3, 1, 2).tobytes()
    return b"".join(
        [
            b"\x80\x02}(U\x04data",
            b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R",
            b"(K\x01M" + struct.pack("<H", len(images)) + b"M\x00\x0c\x86",
            b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R",
            b"(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb",
            b"\x89T" + struct.pack("<I", len(pixels)) + pixels + b"tb",
            b"U\x06labels" + pickle.dumps(labels.tolist(), 2)[2:-1],
            b"u.",
        ]
    )


def write_cifar10(root, train=50):
    folder = root / "cifar-10-batches-py"
    folder.mkdir(parents=True)
    images, labels = coloured(train, 32)
    for number, part in enumerate(np.array_split(np.arange(train), 5), 1):
        (folder / f"data_batch_{number}").write_bytes(python2_batch(images[part], labels[part]))
    (folder / "test_batch").write_bytes(python2_batch(*coloured(10, 32, seed=1)))
    return root


def write_imagenet(root, train=12, side=40):
    for seed, (split, count) in enumerate((("train", train), ("val", 4))):
        for index, (image, label) in enumerate(zip(*coloured(count, side, 2, seed), strict=True)):
            folder = root / split / f"n0144076{label}"
            folder.mkdir(parents=True, exist_ok=True)
            picture = Image.fromarray(image[: side - 4 * (index % 3)])
            picture.convert("CMYK" if index == 2 else "RGB").save(folder / f"{index}.JPEG")
    return root


def write_shrec17(root, train=9):
    """Cubes, tetrahedra and rods in random poses, with faces written as a/b/c."""
    shapes = [
        trimesh.creation.box(),
        trimesh.creation.cone(1, 1.4, 3),
        trimesh.creation.box([1, 0.1, 0.1]),
    ]
    rng, rows = np.random.default_rng(0), ["id,synsetId,subSynsetId,modelId,split"]
    for split, count in (("train", train), ("val", 3), ("test", 6)):
        (root / f"{split}_perturbed").mkdir(parents=True)
        for index in range(count):
            name, shape, synset = f"{len(rows):06}", shapes[index % 3], SYNSETS[index % 3]
            vertices = shape.vertices @ np.linalg.qr(rng.normal(size=(3, 3)))[0]
            lines = [f"v {x} {y} {z}" for x, y, z in vertices] + ["vt 0 0", "vn 0 0 1"]
            lines += [f"f {a}/1/1 {b}/1/1 {c}/1/1" for a, b, c in shape.faces + 1]
            (root / f"{split}_perturbed" / f"{name}.obj").write_text("\n".join(lines) + "\n")
            rows.append(f"{name},{synset},{synset},{index:032x},{split}")
    (root / "all.csv").write_text("\n".join(rows) + "\n")
    return root

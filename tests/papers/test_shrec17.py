import gzip

import numpy as np
import pytest
import trimesh

from sanain_fast.data.preprocess.preprocessing import MESH_SUFFIXES
from sanain_fast.data.sources import catalogue
from sanain_fast.papers.data import meshes, shrec17
from tests.papers.paper_files import SYNSETS, write_shrec17


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return write_shrec17(tmp_path / "shrec")


def read(root):
    return catalogue.read(str(root), size=8)


@pytest.mark.parametrize("suffix", sorted(MESH_SUFFIXES))
def test_a_box_becomes_its_centred_shell(suffix, tmp_path):
    box = trimesh.creation.box([16, 7, 3]).apply_translation([5, -9, 2]).apply_scale(0.25)
    box.export(tmp_path / f"box{suffix}")
    fine = np.zeros((16, 16, 16))
    fine[:, 4:12, 6:10] = 1
    fine[1:-1, 5:11, 7:9] = 0
    expected = fine.reshape(8, 2, 8, 2, 8, 2).mean((1, 3, 5))
    assert (meshes.voxels(tmp_path / f"box{suffix}", 8) == expected).all()


def test_the_surface_follows_any_triangle(monkeypatch):
    monkeypatch.setattr(meshes, "_POINTS_AT_ONCE", 500)
    rng = np.random.default_rng(0)
    frame = np.array([[[0.0] * 3] * 3, [[24.0] * 3] * 3])  # two points that fix the bounding box
    for _ in range(10):
        triangle = rng.uniform(0, 24, (3, 3))
        filled = meshes._surface(np.concatenate([frame, triangle[None]]), 24)
        filled[0, 0, 0] = filled[-1, -1, -1] = False
        points = rng.dirichlet([1, 1, 1], 2000) @ triangle
        assert filled[*points.astype(int).T].mean() > 0.95
        centres = np.argwhere(filled) + 0.5
        nearest = trimesh.triangles.closest_point(np.tile(triangle, (len(centres), 1, 1)), centres)
        assert np.linalg.norm(nearest - centres, axis=1).max() <= np.sqrt(3) / 2


def test_splits_labels_and_the_cache(root, monkeypatch):
    data = read(root)
    assert data.classes == SYNSETS and data.notes == ()
    assert {name: len(s) for name, s in data.splits.items()} == {"train": 9, "val": 3, "test": 6}
    x, labels = data.splits["val"].batch(np.arange(3))
    mesh = root / "val_perturbed" / "000010.obj"
    assert labels.tolist() == [0, 1, 2] and x[0].equal(data.preprocessing(mesh))

    voxelised, voxels = [], meshes.voxels
    monkeypatch.setattr(meshes, "voxels", lambda *a: voxelised.append(a[0]) or voxels(*a))
    mesh.write_bytes(mesh.with_stem("000011").read_bytes())
    assert read(root).splits["val"].batch([0])[0][0].equal(x[1])
    assert voxelised == [mesh]


def test_workers_fill_the_cache(root, monkeypatch):
    monkeypatch.setattr(shrec17, "_MESHES_A_WORKER", 18)
    data = read(root)
    test = data.splits["test"]
    assert test.batch([5])[0][0].equal(data.preprocessing(test.items[5]))


@pytest.mark.parametrize("content", ["", "# nothing\n", "v 0 0 0\nv 1 0 0\n", "v 0 0 0\nf 1 1 1\n"])
def test_an_empty_mesh_is_reported_and_skipped(content, root):
    (mesh := root / "train_perturbed" / "000002.obj").write_text(content)
    for _ in range(2):  # the second time from the cache
        data = read(root)
        assert data.notes == (f"skipped {mesh}: the mesh is empty",)
        assert data.splits["train"].labels.tolist() == [0, 2, 0, 1, 2, 0, 1, 2]


def test_labels_may_be_gzipped_split_or_saved_by_a_spreadsheet(root):
    expected = catalogue.fingerprint(read(root))
    header, *rows = (root / "all.csv").read_text().splitlines()
    (root / "all.csv").unlink()
    (root / "all.csv.gz").write_bytes(gzip.compress("\n".join([header, *rows[:9]]).encode()))
    rows = [",".join(cell.lstrip("0") for cell in row.split(",")) for row in rows[9:]]
    (root / "val.csv").write_bytes("\r\n".join([header, *rows, ",,,,", ""]).encode("utf-8-sig"))
    assert catalogue.fingerprint(read(root)) == expected


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("val_perturbed/000010.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 9\n", "damaged"),
        ("val_perturbed/000010.obj", "v 0 0 0\nv 1 0 0\nv 0 nan 0\nf 1 2 3\n", "NaN"),
        ("val_perturbed/000099.obj", "", "has a row for this id"),
        ("val.csv", "id,synsetId\n000010,04379243\n", "line 2 gives 000010 a second synset"),
        ("all.csv", "id,synsetId,split\n000010,043", "line 2 is cut short"),
        ("all.csv", "id,label\n000010,1\n", "the columns id and synsetId"),
        ("all.csv", "id;synsetId\n000010;1\n", "between commas"),
    ],
)
def test_a_bad_file_is_named(name, content, cause, root):
    (root / name).write_text(content)
    with pytest.raises(ValueError, match=f"{name}.*{cause}"):
        read(root)

"""An .xlsx table gives what its CSV does."""

import openpyxl
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from sanain_fast.data.dataset import Hints
from sanain_fast.data.sources import catalogue
from tests.data.saving import noise


def workbook(folder, labels, form="General"):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("samples")
    sheet.append(["A title"])
    sheet.append([])
    sheet.append(["Path", "label", "patient"])
    for number, label in enumerate(labels):
        Image.fromarray(noise((8, 8), "u1") + number).save(folder / f"{number}.png")
        sheet.append([f"{number}.png", label, 100 + number // 2])
        sheet.cell(sheet.max_row, 2).number_format = form
    return book


def read(book, folder):
    book.save(folder / "t.xlsx")
    return catalogue.read(str(folder / "t.xlsx"), hints=Hints(targets=None))


@pytest.mark.parametrize(
    "labels, form, shown",
    [
        (["cat", " dog ", "cat", "é"], "General", ["cat", "dog", "cat", "é"]),
        ([1, 2.0, 1, 2], "General", ["1", "2", "1", "2"]),
        ([7, 12, 7, 12], "000", ["007", "012", "007", "012"]),
        ([True, False, True, False], "General", ["TRUE", "FALSE", "TRUE", "FALSE"]),
        (["a;b", None, "a", "b"], "General", ["a;b", "", "a", "b"]),
        ([n / 200 for n in range(30)], "0.0%", [f"{n / 2}%" for n in range(30)]),
    ],
)
def test_it_gives_what_its_csv_does(tmp_path, labels, form, shown):
    found = read(workbook(tmp_path, labels, form), tmp_path)
    rows = (f"{n}.png,{label},{100 + n // 2}" for n, label in enumerate(shown))
    (tmp_path / "t.csv").write_text("\n".join(["path,label,patient", *rows]), "utf-8")
    expected = catalogue.read(str(tmp_path / "t.csv"), hints=Hints(targets=None))
    assert (found.targets, found.classes) == (expected.targets, expected.classes)
    for column in ("names", "groups", "labels"):
        assert_array_equal(*(getattr(each.splits["train"], column) for each in (found, expected)))


def test_what_is_refused(tmp_path):
    with pytest.raises(ValueError, match="line 5: the label is empty"):
        read(workbook(tmp_path, ["a", None, "b"]), tmp_path)
    with pytest.raises(ValueError, match="formula in B5 has no stored result"):
        read(workbook(tmp_path, ["a;b", "=B4", "b"]), tmp_path)
    book = workbook(tmp_path, ["a", "b"])
    copy = book.copy_worksheet(book["samples"])
    with pytest.raises(ValueError, match="both list samples"):
        read(book, tmp_path)
    copy.sheet_state = "hidden"
    assert read(book, tmp_path).classes == ("a", "b")
    (tmp_path / "t.xlsx").write_text("path,label")
    with pytest.raises(ValueError, match=r"t\.xlsx: cannot read it as a workbook"):
        catalogue.read(str(tmp_path / "t.xlsx"))

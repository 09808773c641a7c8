import pytest

from sanain_fast.data.io import sheet
from sanain_fast.data.preprocess.preprocessing import Preprocessing
from sanain_fast.data.sources import catalogue
from tests.cli.runs import write_folder
from tests.data.saving import assert_same, read

CLASSES = ("007", "bad köln")
ROWS = [(f"files/{CLASSES[index % 2]}/{index:02}.png", CLASSES[index % 2]) for index in range(40)]


def text(header="path,label", row="{path},{label}"):
    rows = [
        row.format(path=path, label=label, index=index, patient=index // 4, fifth=index % 5)
        for index, (path, label) in enumerate(ROWS)
    ]
    return "\n".join([header, *rows, ""])


CLEAN = text()


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("table") / "files", CLASSES, 40).parent


def saved(root, content):
    (root / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return root / "t.csv"


def test_a_table_gives_what_its_folder_gives(root):
    data = read(saved(root, CLEAN))
    assert data.classes == CLASSES and data.warnings == ()
    assert_same(data, read(root / "files"))


FORMS = {
    "semicolons": CLEAN.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig"),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "old mac": CLEAN.replace("\n", "\r"),
    "header in capitals": text(" Path , LABEL "),
    "title": 'Study 3; our "best", by label\n\n,\n' + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,\n"),
    "backslashes": text(row=r".\{path},{label}").replace("/", "\\"),
    "quoted": text('"path";"label"', '"{path}"; "{label}"'),
    "more columns": text(",label,notes,path,", '{index},{label},"a, b;\nc",{path},'),
    "sorted": "\n".join(["path,label", *sorted(CLEAN.splitlines()[1:], reverse=True)]),
    "decomposed": CLEAN.replace("ö", "o\u0308", 7),
    "no-break space": CLEAN.replace(",bad ", ",bad\xa0", 1),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_reads_as_the_clean_one(root, form):
    given = {"preprocessing": Preprocessing(1, (8, 8))}  # so that no file is decoded
    found, clean = (
        catalogue.read(str(saved(root, each)), **given) for each in (FORMS[form], CLEAN)
    )
    assert catalogue.fingerprint(found) == catalogue.fingerprint(clean)


def test_groups_stay_whole_under_any_column_names(root):
    table = saved(root, text("File,Diagnosis,Patient ID", "{path},{label},p{patient}"))
    names = {"path_column": "file", "label_column": "diagnosis"}
    assert read(table, **names).notes[0].startswith("--group-column 'Patient ID': ")
    splits = read(table, **names, group_column="patient id").splits.values()
    patients = [{int(name[-6:-4]) // 4 for name in split.names} for split in splits]
    assert [len(each) for each in patients] == [8, 1, 1] and len(set.union(*patients)) == 10
    with pytest.raises(ValueError, match=r"no column is named 'patient', only 'File', .*--group-c"):
        read(table, **names, group_column="patient")


def with_splits(content):
    for digit, name in enumerate(("Train", "training", "train", "Validation", "TEST")):
        content = content.replace(f"@{digit}", name)
    return content


def test_given_splits_are_kept(root):
    data = read(saved(root, with_splits(text("path,label,split", "{path},{label},@{fifth}"))))
    assert [{int(name[-6:-4]) % 5 for name in split.names} for split in data.splits.values()] == [
        {0, 1, 2},
        {3},
        {4},
    ]


def test_labels_that_look_like_slips_are_kept_with_a_warning(root):
    for label, warning in (("7", "'007' and '7' are taken as different"), ("NA", "'NA' is taken")):
        data = read(saved(root, CLEAN.replace("00.png,007", f"00.png,{label}")))
        assert label in data.classes and warning in data.warnings[0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "the table is empty"),
        ("path,label\n", "no rows under the header"),
        (text("file;label", "{path};{label}"), "no column is named 'path', only 'file', 'label'"),
        (text("path,label,Label"), "two columns are named 'label'"),
        (CLEAN.encode("cp1252"), "line 3 is not UTF-8"),
        (CLEAN.replace("02.png,007", "02.png,"), "line 4: the label is empty"),
        (CLEAN.replace("02.png", "2.png"), "line 4: there is no file"),
        (CLEAN.replace("02.png,007", "02.png,0,7"), "line 4: it has more cells"),
        (CLEAN.replace("02.png,007", '02.png,"007'), "line 4: .*quotation marks"),
        (CLEAN + f"{ROWS[0][0]},c", "line 42: .* is 'c', but '007' on line 2"),
        (text("path,label,split", "{path},{label},{fifth}"), "line 2: the split '0' is not"),
        (
            with_splits(text("path,label,split,group", "{path},{label},@{fifth},{patient}")),
            "the group '1' is in both",
        ),
    ],
    ids=range(12),
)
def test_a_fault_names_its_line(root, content, cause):
    with pytest.raises(ValueError, match=rf"t\.csv: .*{cause}"):
        read(saved(root, content))


def test_a_huge_table_is_refused_unread(tmp_path):
    with (tmp_path / "t.csv").open("wb") as file:
        file.truncate(sheet.MAX_BYTES + 1)
    with pytest.raises(ValueError, match="over the limit"):
        read(tmp_path / "t.csv")

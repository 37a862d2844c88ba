import io
import pickle
import zipfile

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from veilmatch import Embeddings, InvalidInputError
from veilmatch.inputs.files import delimited, reading

VECTORS = np.array([[0.125, -0.25, 1.5, 2], [0.5, 0.75, -0.001, 1], [0.25, 0.1, 0.3, -4]])
NAMES = ["José", "Ann Lee", "007"]
CLEAN = "subject,e0,e1,e2,e3\nJosé,0.125,-0.25,1.5,2\nAnn Lee,0.5,0.75,-0.001,1\n007,0.25,0.1,0.3,-4\n"
ROWS = CLEAN.splitlines()


def read(tmp_path, content, name="data.csv"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return Embeddings.read(tmp_path / name)


def assert_clean(data, names=NAMES):
    assert (data.vectors.tolist(), data.subjects.tolist()) == (VECTORS.tolist(), names)


def lines(rows):
    return "\n".join(rows)


TABLES = {
    "clean": CLEAN,
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16 tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "spaces after commas": CLEAN.replace(",", ", "),
    "all quoted": lines('"' + row.replace(",", '","') + '"' for row in ROWS),
    "header case": CLEAN.replace("subject", "Subject ID ").replace(",e", ",E"),
    "title and gaps": lines(["Staff faces, March", "", ROWS[0], ROWS[1], ",,,,", "  ", *ROWS[2:], "", ""]),
    "export details": lines(["Name,Export 7", "Rows,3", *ROWS]),
    "total": CLEAN + "Total,0.875,0.6,1.799,-1\n",
    "reversed columns": lines(",".join(row.split(",")[::-1]) for row in ROWS),
    "pandas index": lines([",subject,0,1,2,3", *(f"{n},{row}" for n, row in enumerate(ROWS[1:]))]),
    "other numbers beside": lines([ROWS[0] + ",quality,sample", *(f"{row},0.9,1" for row in ROWS[1:])]),
    "unnumbered names": lines(["name,a,b,c,d,age", *(f"{row}.0,3{n}" for n, row in enumerate(ROWS[1:]))]),
    "no header": lines(ROWS[1:]),
    "trailing separator": lines(row + "," for row in ROWS),
    "code fence": f"```csv\n{CLEAN}```",
    "minus sign": CLEAN.replace("-", "−"),
    "json lists": lines(["subject,embedding", *(f'{n},"{v.tolist()}"' for n, v in zip(NAMES, VECTORS, strict=True))]),
    "numpy lists": lines(
        [
            "name,embedding",
            *(f'{n},"{np.array2string(v, max_line_width=20)}"' for n, v in zip(NAMES, VECTORS, strict=True)),
        ]
    ),
}


@pytest.mark.parametrize("form", TABLES)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, form):
    assert_clean(read(tmp_path, TABLES[form]))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        (ROWS[0], "no rows of data"),
        (CLEAN.replace("0.75", "abc"), "row 3, column 'e1': 'abc' is not a plain number"),
        (lines(["Title", "", *ROWS]).replace("0.75", ""), "row 5: the embedding has an empty cell"),
        (CLEAN.replace("0.125", "n/a"), "row 2: the embedding has an empty cell"),
        (CLEAN.replace("1.5", '"1,234"'), "decimals or thousands"),
        (CLEAN.replace("Ann Lee", ""), "row 3, column 'subject': the cell is empty"),
        (CLEAN.replace("e1", "x"), "'e1' is missing"),
        (CLEAN.replace("e1", "e0"), "'e0' comes twice"),
        (CLEAN.replace("Ann Lee", "12,34"), "more cells than"),
        ("name,label,e0,e1\na,x,1,2\nb,x,2,1\n", "could each be the subject"),
        ('subject,embedding\na,"[0.1 0.2 ... 0.9]"\n', "cut short"),
        ('subject,embedding\na,"[1, 2, 3]"\nb,"[1, 2]"\n', "row 3.*has 2 values"),
        ("subject,city\nann,Oslo\n", "no embeddings"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\x81\x8d", "not text"),
    ],
)
def test_a_faulty_table_names_its_fault(tmp_path, content, cause):
    with pytest.raises(InvalidInputError, match=cause):
        read(tmp_path, content)


@pytest.mark.parametrize(
    "content",
    ["0.5,1.5,-2", "0.5 1.5   -2\n", "0.5\n1.5\n-2\n", "0,5\t1,5\t-2", "[0.5, 1.5, -2]", "[0.5,\n 1.5,\n -2]"],
)
def test_one_embedding_as_text(tmp_path, content):
    data = read(tmp_path, content, "probe.txt")
    assert (data.vectors.tolist(), data.labelled) == ([[0.5, 1.5, -2]], False)


def test_a_file_read_in_pieces_is_the_same_and_keeps_its_row_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_PIECE_CHARACTERS", 5)
    monkeypatch.setattr(delimited, "_LARGE", 0)
    for form in TABLES.values():
        assert_clean(read(tmp_path, form))
    with pytest.raises(InvalidInputError, match="row 6, column 'e0'"):
        read(tmp_path, CLEAN + "\nbo,x,1,2,3\n")


def test_whole_numbers_beside_fractions_are_subjects(tmp_path):
    data = read(tmp_path, "7,0.5,0.1\n7,0.4,0.2\n9,0.1,0.9\n")
    assert (data.subjects.tolist(), data.dimension) == (["7", "7", "9"], 2)


@pytest.mark.parametrize("wide", [True, False])
def test_parquet(tmp_path, wide):
    columns = {f"dim_{n}": column for n, column in enumerate(VECTORS.T)} if wide else {"embedding": VECTORS.tolist()}
    pl.DataFrame({"Subject": NAMES, "sample": [1, 2, 3], **columns}).write_parquet(tmp_path / "faces.parquet")
    assert_clean(Embeddings.read((tmp_path / "faces.parquet").rename(tmp_path / "faces [1].PARQUET")))


@pytest.mark.parametrize(
    "save",
    [
        lambda file: np.savez(file, embeddings=VECTORS, subjects=NAMES, samples=[1, 1, 1]),
        lambda file: np.savez_compressed(file, X=VECTORS[:, None], y=np.char.encode(NAMES, "utf-8")),
        lambda file: np.savez(file, NAMES, VECTORS),
        lambda file: np.savez(file, **dict(zip(NAMES, VECTORS, strict=True))),
        lambda file: np.save(
            file, np.array(list(zip(NAMES, VECTORS, strict=True)), [("name", "U9"), ("face", "f8", 4)])
        ),
    ],
)
def test_numpy_files(tmp_path, save):
    save(content := io.BytesIO())
    assert_clean(read(tmp_path, content.getvalue(), "faces.npz"))


@pytest.mark.parametrize("labels", ["labels.npy", "labels.txt", "labels.csv"])
def test_subjects_in_a_file_of_their_own(tmp_path, labels):
    np.save(tmp_path / "faces.npy", VECTORS)
    np.save(tmp_path / "labels.npy", NAMES)
    (tmp_path / "labels.txt").write_text(lines(NAMES), "utf-16")
    (tmp_path / "labels.csv").write_text(lines(["path,subject", *(f"a.jpg,{name}" for name in NAMES)]), "utf-8")
    assert_clean(Embeddings.read(tmp_path / "faces.npy", tmp_path / labels))


def test_full_names_one_a_line_stay_whole(tmp_path):
    np.save(tmp_path / "faces.npy", VECTORS)
    names = ["Ann Lee", "Bo van Dam", "Lee, Cy"]
    (tmp_path / "labels.txt").write_text(lines(names))
    assert_clean(Embeddings.read(tmp_path / "faces.npy", tmp_path / "labels.txt"), names)


class Bomb:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize("name", ["a.npz", "b.npy", "c.npy", "d.pkl"])
def test_nothing_is_unpickled(tmp_path, name):
    bomb = np.array([Bomb(tmp_path / "went off")] * 3)
    np.savez(tmp_path / "a.npz", embeddings=VECTORS, subjects=bomb)
    np.save(tmp_path / "b.npy", bomb)
    for raw in ("c.npy", "d.pkl"):
        (tmp_path / raw).write_bytes(pickle.dumps(bomb))
    with pytest.raises(InvalidInputError, match=r"pickle|not a NumPy file"):
        Embeddings.read(tmp_path / name)
    assert not (tmp_path / "went off").exists()


def test_an_archive_that_unpacks_past_the_limit_is_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "LARGEST_FILE", 100_000)
    with zipfile.ZipFile(tmp_path / "bomb.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("embeddings.npy", bytes(200_000))
    with pytest.raises(InvalidInputError, match="the limit is"):
        Embeddings.read(tmp_path / "bomb.npz")


def saved(save):
    save(content := io.BytesIO())
    return content.getvalue()


WHOLE = {
    "a.csv": CLEAN.encode(),
    "a.npy": saved(lambda file: np.save(file, VECTORS)),
    "a.npz": saved(lambda file: np.savez_compressed(file, embeddings=VECTORS, subjects=NAMES)),
}


@pytest.mark.parametrize("name", WHOLE)
@given(st.data())
def test_a_damaged_file_is_read_or_refused_and_never_crashes(tmp_path_factory, name, data):
    content = WHOLE[name]
    at = data.draw(st.integers(0, len(content) - 1))
    damaged = content[:at] + data.draw(st.binary(max_size=3)) + content[at + data.draw(st.integers(0, 400)) :]
    try:
        found = read(tmp_path_factory.getbasetemp(), damaged, name)
    except InvalidInputError:
        return
    assert np.isfinite(found.vectors).all()


def test_a_no_break_space_makes_no_second_subject(tmp_path):
    (tmp_path / "faces.csv").write_text("subject,e0,e1\nAnn Lee,0.1,0.2\nAnn\xa0Lee,0.3,0.4\n")
    assert Embeddings.read(tmp_path / "faces.csv").subjects.tolist() == ["Ann Lee"] * 2


def test_a_number_in_brackets_is_no_list(tmp_path):
    (tmp_path / "faces.csv").write_text("subject,e0,e1\nAnn,(0.1),0.2\nBo,(0.3),0.4\n")
    with pytest.raises(InvalidInputError, match=r"row 2, column 'e0': '\(0.1\)' is not a plain number"):
        Embeddings.read(tmp_path / "faces.csv")

"""Folders, tables, resuming and crashes, on synthetic fingers, whose extractor needs no weights."""

import os
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest

from tests.photos import finger
from veilmatch import Embeddings, Extractor, InvalidInputError
from veilmatch.inputs.extractors import batch
from veilmatch.inputs.extractors.listing import Entry, list_photos
from veilmatch.inputs.extractors.resuming import embed_to_file
from veilmatch.shared.progress import silent

WLD = Extractor("wld")
NAMES = ("007", "Ann Lee", "Zoë")


@pytest.fixture
def folder(tmp_path):
    for person, name in enumerate(NAMES):
        (tmp_path / "photos" / name / "left").mkdir(parents=True)
        for sample, file in enumerate(("a.PNG", "left/b.bmp")):
            finger(person, sample, (200, 120)).save(tmp_path / "photos" / name / file)
    return tmp_path / "photos"


def test_a_folder_with_all_that_gathers_in_one(folder):
    clean = list_photos(folder)
    assert [entry.subject for entry in clean] == np.repeat(NAMES, 2).tolist()
    for stray in (".DS_Store", "007/._a.PNG", "007/Thumbs.db", "__MACOSX/007/a.png", ".git/x.png", "README", "all.jpg"):
        (folder / stray).parent.mkdir(parents=True, exist_ok=True)
        (folder / stray).write_text("x")
    (folder / "007/loop").symlink_to(folder)
    with pytest.warns(UserWarning, match="passed over") as caught:
        assert list_photos(folder) == clean
    assert [str(each.message).rpartition("/")[2] for each in caught] == ["README", "all.jpg"]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("path,subject\n007/a.PNG,007\nZoë/a.PNG,Zoë\n", "utf-8"),
        ("Staff\r\n\r\nName;Age;File Name\r\n007;31;007\\a.PNG\r\n\r\nZoë;4;Zoë\\a.PNG\r\n", "cp1252"),
        (unicodedata.normalize("NFD", "Photo\tPerson\n007/a.PNG\t007\n007/a.PNG\t007\nZoë/a.PNG\tZoë"), "utf-16"),
    ],
)
def test_a_table_as_people_save_it(text, encoding, folder):
    (folder / "list.csv").write_bytes(text.encode(encoding))
    assert list_photos(folder / "list.csv") == [Entry(folder / name / "a.PNG", name) for name in ("007", "Zoë")]
    assert Embeddings.read(folder / "list.csv", extractor=WLD).subjects.tolist() == ["007", "Zoë"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.png,ann\nb.png,bo\nc.png,cy\n", "needs a header"),
        ("path\na.png\n", "needs a header"),
        ("path,subject\na.png,ann\na.png,bo\n", "row 3.*another subject"),
        ("path,subject\na.png,ann\nb.png,\nc.png,cy\n", "row 3.*empty"),
        ("path,photo,subject\na.png,b.png,ann\n", "could each be the photo"),
        ("path,subject\na.png,ann\n", "no photo could be used.*no such file"),
    ],
)
def test_a_table_that_cannot_be_used(text, message, tmp_path):
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(InvalidInputError, match=message):
        embed_to_file(tmp_path / "list.csv", tmp_path / "out.npz", WLD, 0, silent)
    assert [path.name for path in tmp_path.iterdir()] == ["list.csv"]


def test_bad_photos_stop_nothing_and_the_file_records_them(folder, tmp_path):
    (folder / "007/broken.jpg").write_text("x")
    finger(0, 0, (300, 120)).save(folder / "Zoë/wide.png")
    embed_to_file(folder, tmp_path / "out.npz", WLD, 0, silent)
    data = Embeddings.read(tmp_path / "out.npz")
    assert np.array_equal(data.by_subject()["Ann Lee"][0], WLD.embed(folder / "Ann Lee/a.PNG"))
    assert (len(data), data.origin.name) == (6, "wld")
    assert [(each.subject, each.reason[:18]) for each in data.failures] == [
        ("007", "it is not an image"),
        ("Zoë", "its size differs f"),
    ]
    assert (tmp_path / "out.npz").stat().st_mode & 0o077 == 0


def test_an_interrupted_run_is_taken_up_and_a_changed_photo_is_done_again(folder, tmp_path):
    def interrupt(steps, *_):
        yield from (next(steps) for _ in range(4))
        raise KeyboardInterrupt

    out, journal = tmp_path / "out.npz", tmp_path / "out.npz.partial"
    with pytest.raises(KeyboardInterrupt):
        embed_to_file(folder, out, WLD, 0, interrupt)
    assert not out.exists()
    journal.write_bytes(journal.read_bytes()[:-50])
    assert embed_to_file(folder, out, WLD, 0, silent).reused == 3
    assert not journal.exists()
    finger(5, 0, (200, 120)).save(folder / "007/a.PNG")
    assert embed_to_file(folder, out, WLD, 0, silent).reused == 5
    assert np.array_equal(Embeddings.read(out).vectors, Embeddings.read(folder, extractor=WLD).vectors)


def test_somebody_elses_file_is_not_overwritten(folder, tmp_path):
    np.savez(tmp_path / "mine.npz", embeddings=np.eye(3))
    with pytest.raises(InvalidInputError, match="`embed` did not write it"):
        embed_to_file(folder, tmp_path / "mine.npz", WLD, 0, silent)
    with pytest.raises(InvalidInputError, match="not a photo or a table of photos"):
        embed_to_file(tmp_path / "mine.npz", tmp_path / "mine.npz", WLD, 0, silent)
    assert np.array_equal(Embeddings.read(tmp_path / "mine.npz").vectors, np.eye(3))


class Fatal(type(Path())):
    """Ends the worker that receives it, as a decoder's crash would."""

    def __reduce__(self):
        return os._exit, (1,)


def test_a_photo_that_crashes_its_worker_stops_nothing(folder):
    for copy in range(30):  # So many that it shares its batch with another photo.
        shutil.copy(folder / "007/a.PNG", folder / f"007/{copy}.png")
    entries = list_photos(folder)
    done = batch.embed_all([*entries[:3], Entry(Fatal(folder / "fatal.png"), "007"), *entries[3:]], WLD, workers=1)
    assert [(Path(each.path).name, "crashed" in each.reason) for each in done.failures] == [("fatal.png", True)]
    assert np.array_equal(done.vectors, batch.embed_all(entries, WLD).vectors)

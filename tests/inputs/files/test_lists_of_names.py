import pytest
import xlsxwriter

from veilmatch import InvalidInputError
from veilmatch.inputs.embeddings import read_subjects
from veilmatch.inputs.files.reading import Choices, choices, setting

NAMES = ["Ann Lee", "Zoë", "007"]


@pytest.mark.parametrize(
    ("file", "text", "given"),
    [
        ("a.txt", "Ann Lee\nZoë\n007\nZoë\n", {}),
        ("a.txt", "\ufeff Ann Lee \r\n\r\nZoë\r\n007", {}),
        ("a.csv", "Night shift\n\nEmployee ID\nAnn Lee\nZoë\n007\n", {}),
        ("a.csv", "Who\nAnn Lee\nZoë\n007\n", {"subject_column": ["who"]}),
        ("a.csv", "Night shift;\nTeam;Name\nA;Ann Lee\nA;Zoë\nB;007\n", {"encoding": "cp1250"}),
        ("a.csv", "night,Ann Lee\nnight,Zoë\nday,007\n", {"subject_column": ["2"]}),
        ("a.csv", "path,subject\n1.jpg,Ann Lee\n2.jpg,Zoë\n3.jpg,007\n4.jpg,007\n", {}),
        ("a.csv", "subject,e0,e1\nAnn Lee,0.1,0.2\nAnn Lee,0.1,0.3\nZoë,0.3,0.1\n007,0.5,0.5\n", {}),
        ("a.txt", "Ann Lee,0.1,0.2,0.4,0.1\nZoë,0.3,0.1,0.1,0.2\n007,0.5,0.5,0.1,0.3\n", {}),
    ],
)
def test_names_are_read_however_they_were_saved(tmp_path, file, text, given):
    (tmp_path / file).write_bytes(text.encode(given.get("encoding", "utf-8")))
    with setting(choices, Choices(**given)):
        assert read_subjects(tmp_path / file) == NAMES


def test_a_name_may_hold_a_comma(tmp_path):
    (tmp_path / "a.txt").write_text("Lee, Ann\nde Vries, Jan\n")
    assert read_subjects(tmp_path / "a.txt") == ["Lee, Ann", "de Vries, Jan"]


def test_a_sheet_of_names_or_of_numbers(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "rota.xlsx") as book:
        book.add_worksheet("Day").write_column(0, 0, ["Day shift", "", "Name", *NAMES])
        book.add_worksheet("Night").write_column(0, 0, [1042, 310, 77])
    for sheet, expected in (("day", NAMES), ("night", ["1042", "310", "77"])):
        with setting(choices, Choices(sheet=[sheet])):
            assert read_subjects(tmp_path / "rota.xlsx") == expected


@pytest.mark.parametrize("below", [["from", "to"], [1, 2]])
def test_a_title_that_is_merged_over_two_rows_is_nobodys_name(tmp_path, below):
    with xlsxwriter.Workbook(tmp_path / "rota.xlsx") as book:
        sheet = book.add_worksheet()
        for cells, title in {"A1:A2": "Name", "B1:C1": "Shift", "D1:D2": "Floor"}.items():
            sheet.merge_range(cells, title)
        sheet.write_row("B2", below)
        for number, name in enumerate(NAMES, 2):
            sheet.write_row(number, 0, [name, 8, 16, "top"])
    assert read_subjects(tmp_path / "rota.xlsx") == NAMES


def test_the_header_of_a_second_file_that_was_joined_on_is_nobodys_name(tmp_path):
    (tmp_path / "both.csv").write_text("Name,Floor\nAnn Lee,1\nName,Floor\nZoë,2\n007,2")
    with pytest.warns(UserWarning, match="repeat the header, from row 3 on"):
        assert read_subjects(tmp_path / "both.csv") == NAMES


def test_a_folder_of_photos_gives_its_sub_folders_and_no_photo_is_opened(tmp_path):
    for name in NAMES:
        (tmp_path / name).mkdir()
        (tmp_path / name / "1.jpg").write_text("not a photo")
    assert read_subjects(tmp_path) == sorted(NAMES)
    with pytest.raises(InvalidInputError, match="names nobody"):
        read_subjects(tmp_path / "007")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Name\n", "no names"),
        ("\n\n", "no rows"),
        ("Ann,Lee\nBo,Ek\n", "--subject-column"),
        ("name,team\nann,A\n,B\nbo,C\n", "row 3.*empty"),
    ],
)
def test_a_list_that_is_empty_or_unclear_is_refused(tmp_path, text, cause):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InvalidInputError, match=cause):
        read_subjects(tmp_path / "a.csv")

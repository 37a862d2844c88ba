import pytest

from veilmatch import InvalidInputError
from veilmatch.inputs.files import display_names
from veilmatch.inputs.files.reading import Choices, choices, setting


def read(tmp_path, text, subjects=("2", "007"), **given):
    (path := tmp_path / "staff.csv").write_text(text)
    with setting(choices, Choices(**given)):
        return display_names.read(path, subjects)


@pytest.mark.parametrize(
    ("text", "given"),
    [
        ("subject,display name,name\n2,Ann Lee,x\n007,Zoë Ng,y\n", {}),
        ("Staff in May\n\nName;Team;Staff no.\nZoë Ng;A;7\nBo;B;8\nAnn Lee;A;2.0\nAnn Lee;B;2\n", {}),
        ("Surname,First name,Payroll\nLee,Ann,2\nNg,Zoë,007\n", {}),
        ("No.,Employee ID,Full name,Manager\n1,7,Zoë Ng,2\n2,9,Bo,7\n3,2,Ann Lee,\n", {}),
        ("Payroll,Manager,Name\n7,2,Zoë Ng\n2,7,Ann Lee\n", {"subject_column": ["payroll"]}),
    ],
)
def test_display_names_are_read_however_they_were_exported(tmp_path, text, given):
    assert read(tmp_path, text, **given) == {"2": "Ann Lee", "007": "Zoë Ng"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Payroll,Manager,Name\n7,2,Zoë\n2,7,Ann\n", "could each be the subject"),
        ("id,name\n2,Ann\n02,Bo\n", "row 3, column 'id': '02' is listed above with another name"),
        ("id,name\nx,Ann\ny,Bo\n", "no column has the subjects, such as '2'"),
        ("id,team\n2,A\n7,B\n", "needs a column named 'display name'"),
    ],
)
def test_a_table_that_could_give_someone_the_wrong_name_is_refused(tmp_path, text, words):
    with pytest.raises(InvalidInputError, match=words):
        read(tmp_path, text)


def test_subjects_that_differ_only_in_spelling_stay_apart_and_a_missing_name_is_said(tmp_path):
    with pytest.warns(UserWarning, match="no display name for 2 of the subjects, such as '07'"):
        assert read(tmp_path, "id,name\n7,Ann\n8,\n", ["7", "07", "8"]) == {"7": "Ann"}

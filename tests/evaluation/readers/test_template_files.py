import base64

import numpy as np
import polars as pl
import pytest

from veilmatch import InvalidInputError
from veilmatch.evaluation.readers.template_files import read_templates
from veilmatch.inputs.files.reading import Choices, choices, setting

SPELLINGS = {
    "bits": lambda bits: "".join(map(str, bits)),
    "hex": lambda bits: np.packbits(bits).tobytes().hex(),
    "base64": lambda bits: base64.b64encode(np.packbits(bits).tobytes()).decode(),
    "list": lambda bits: str(bits.tolist()),
}


def as_lists(path):
    return {name: [each.tolist() for each in templates] for name, templates in read_templates(path).items()}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_templates_of_unequal_length(tmp_path, spelling, rng):
    bits = [rng.integers(2, size=size) for size in (64, 96, 40)]
    pl.DataFrame({"user_id": [7, 8, 7], "template": list(map(SPELLINGS[spelling], bits))}).write_csv(tmp_path / "a.csv")
    assert as_lists(tmp_path / "a.csv") == {"7": [bits[0].tolist(), bits[2].tolist()], "8": [bits[1].tolist()]}


def test_bytes_in_parquet_and_a_dump_in_json(tmp_path):
    pl.DataFrame({"subject": ["a", "b"], "template": [b"\x81", b"\0\1"]}).write_parquet(tmp_path / "a.parquet")
    assert as_lists(tmp_path / "a.parquet") == {"a": [[1, *[0] * 6, 1]], "b": [[*[0] * 15, 1]]}
    (tmp_path / "a.json").write_text('{"a": [[1, 2, 3], [4, 5]], "b": [6, 7]}')
    assert as_lists(tmp_path / "a.json") == {"a": [[1, 2, 3], [4, 5]], "b": [[6, 7]]}


def test_base64_that_starts_like_hex_or_has_no_padding(tmp_path):
    (tmp_path / "a.csv").write_text("subject,template\na,0xQ-_w0xQQ\nb,AAAAAAAAAA==\n")
    assert np.packbits(as_lists(tmp_path / "a.csv")["a"]).tobytes() == base64.urlsafe_b64decode("0xQ-_w0xQQ==")


def test_columns_of_other_names_are_chosen_by_the_options(tmp_path):
    (tmp_path / "a.csv").write_text("who,blob\nAnn,F000000A\nBo,0000000F\n")
    with setting(choices, Choices(subject_column=["who"], embedding_column=["iris", "blob"])):
        assert np.packbits(as_lists(tmp_path / "a.csv")["Ann"]).tolist() == [240, 0, 0, 10]


def test_zeros_that_a_spreadsheet_dropped_are_noticed(tmp_path):
    (tmp_path / "a.csv").write_text("subject,template\na,1011011101\nb,110110111\n")
    with pytest.warns(UserWarning, match="dropped their zeros"):
        read_templates(tmp_path / "a.csv")
    (tmp_path / "a.csv").write_text("subject,template\na,AF00000A12\nb,F00000A12\n")
    with pytest.raises(InvalidInputError, match=r"row 3.*odd number of digits"):
        read_templates(tmp_path / "a.csv")

import base64

import numpy as np
import polars as pl
import pytest

from veilmatch.inputs.files.template_files import read_templates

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

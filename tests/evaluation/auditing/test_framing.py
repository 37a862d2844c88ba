import numpy as np
import pytest

from veilmatch import evaluation
from veilmatch.evaluation.auditing.templates import Templates, field_sizes, framing_of, readings


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128, number >> 7])


def filled(record, rng):
    return record + rng.bytes(400 - len(record))


LAYOUTS = {
    "a length byte": lambda fields, _: b"".join(bytes([len(each)]) + each for each in fields),
    "type, length and value, between a header and a tag": lambda fields, rng: (
        b"v2" + rng.bytes(12) + b"".join(b"\x07" + len(each).to_bytes(2) + each for each in fields) + rng.bytes(16)
    ),
    "lengths that count themselves": lambda fields, _: b"".join(
        (len(each) + 4).to_bytes(4, "little") + each for each in fields
    ),
    "counts of pairs": lambda fields, _: b"".join(bytes([len(each)]) + 2 * each for each in fields),
    "varints": lambda fields, _: b"".join(varint(120 + len(each)) + bytes(range(120)) + each for each in fields[:6]),
    "hex between commas": lambda fields, _: ",".join(each.hex() for each in fields).encode(),
    "filled up at random": lambda fields, rng: filled(b"".join(bytes([len(each)]) + each for each in fields), rng),
}


def records(layout, sizes, rng):
    return [LAYOUTS[layout]([rng.bytes(size) for size in row], rng) for row in sizes.tolist()]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_fields_of_new_records_are_found(layout, rng):
    sizes = rng.integers(16, size=(80, 20))
    templates = Templates.of(records(layout, sizes, rng), 2)
    found = field_sizes(templates[40:], framing_of(templates[:40])).values
    for field in range(6 if layout == "varints" else 20):
        assert np.corrcoef(found[:, field], sizes[40:, field])[0, 1] == pytest.approx(1)


def test_fields_are_lined_up(rng):
    rows = [
        b"".join(bytes([size]) + bytes([name]) * size for name, size in enumerate(sizes, 7))
        for sizes in rng.integers(1, 4, (30, 3)).tolist()
    ]
    templates = Templates.of(rows, 2)
    *_, lined_up = readings(templates, framing_of(templates)).values()
    assert (lined_up(templates).values[:, ::3] == [7, 8, 9]).all()


@pytest.mark.parametrize("sizes", [(64, 65), (20, 200), (1000, 1024)])
def test_random_bytes_have_no_framing(sizes, rng):
    assert framing_of(Templates.of([b"v1" + rng.bytes(rng.integers(*sizes)) for _ in range(60)], 2)) is None


def test_leaked_records_are_linked_by_the_lengths_of_their_encrypted_fields(rng):
    people = np.array([rng.permutation(16) for _ in range(120)])  # All have the same total.
    sides = [(records("a length byte", people + rng.integers(3, size=people.shape), rng), range(120)) for _ in range(2)]
    report = evaluation.audit(leaked=sides)
    found = {each["adversary"]: each for each in report.figures["results"]}["field-lengths"]
    assert found["linkability"]["value"] > 0.9
    assert "their length in a byte, from byte 0 on" in found["survives"]

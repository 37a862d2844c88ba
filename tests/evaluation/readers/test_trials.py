"""Ids and groups in several spellings, failures and attacks: what must not be counted as it stands."""

import numpy as np
import pytest

from tests.evaluation.readers.test_score_layouts import (
    EXPECTED,
    SAME,
    SCORES,
    SECOND,
    TRIALS,
    read,
    write,
    write_matrix,
)
from veilmatch import InvalidInputError
from veilmatch.evaluation.readers.score_files import read_two


@pytest.mark.parametrize(
    ("scores", "key"),
    [
        ("id{a}-{n} id{b}-t{n} {s}", "{y} {left} {right}"),
        ("spk{a} utt{n} {s}", "spk{a} utt{n}.wav {word}"),
        ("SPK{a} UTT{n} {s}", "spk{a:03} utt{n} {word}"),
        ("/data/wav/{left} C:\\wav\\id{b}\\t{n}.WAV {s}", "{left} {right} {word}"),
        ("{a} {n}00.0 {s}", "{a:02} {n:05}00 {word}"),
        ("spk{a} eval/s{b}/utt{n}.flac {s}", "spk{a} utt{n} {word}"),
    ],
)
def test_ids_that_differ_in_spelling_are_joined(tmp_path, scores, key):
    found, _, reading = read(write(tmp_path, scores), key=write(tmp_path, key, name="key.txt", trials=TRIALS[::-1]))
    assert (found, reading.warnings) == (EXPECTED, [])


@pytest.mark.parametrize(
    ("scores", "key", "examples"),
    [
        ("e{n} t{n} {s}", "{y} enrol{n} test{n}", "'e0 t0'.*'enrol199 test199'"),
        ("{n}{a}7 {s}", "t{n} {y}", "'t199'"),
        ("spk{a} utt{n} {s}", "spk{a} utt{n}.tpl {word}", r"'utt0'.*'utt199\.tpl'"),
        ("m{n} t{b} {s}", "model{n} t{b} {word}", "'m0'.*'model199'"),
        ("dev/{n}.jpg {s}", "eval/{n}.jpg {y}", "'dev/0.jpg'.*'eval/199.jpg'"),
        ("s{n}/1.jpg s{n}/2.jpg {s}", "{n}.jpg x{n}.jpg {y}", "'s0/1.jpg s0/2.jpg'"),
    ],
)
def test_ids_that_do_not_match_are_never_joined_in_order(tmp_path, scores, key, examples):
    with pytest.raises(InvalidInputError, match=f"{examples}.*spell them alike"):
        read(write(tmp_path, scores), key=write(tmp_path, key, name="key.txt", trials=TRIALS[::-1]))


@pytest.mark.parametrize(("scores", "key"), [("{n} {s}", "{y} {left}"), ("{left} {s}", "{y} site{y}")])
def test_row_numbers_and_groups_are_no_ids(tmp_path, scores, key):
    assert read(write(tmp_path, scores), key=write(tmp_path, key, name="key.txt"))[0] == EXPECTED


@pytest.mark.parametrize("row", ["{a:02},{b},{s}", "{a}.0,{b},{s}", "S{a},s{b},{s}", "db/p{a},p{b},{s}"])
def test_subjects_that_differ_in_spelling_are_one(tmp_path, row):
    found, file, _ = read(write(tmp_path, row, "reference_subject,probe_subject,score\n"))
    assert (found, file.columns["score"].non_mated.subjects.max()) == (EXPECTED, 11)


def test_a_matrix_whose_rows_and_columns_are_spelled_differently(tmp_path):
    scores, same = SCORES[:30].reshape(10, 3), np.arange(10)[:, None] % 3 == np.arange(3)
    path = write_matrix(tmp_path / "m.csv", [f"s0{n % 3}" for n in range(10)], ["S0", "S1", "S2"], scores)
    assert read(path)[0] == (sorted(scores[same]), sorted(scores[~same]))


@pytest.mark.parametrize(
    ("spellings", "groups"),
    [(("North", "north", "South", "SOUTH "), 2), (("07", "7", "7.0", "70"), 2), (("<30", ">30", "A+", "A-"), 4)],
)
def test_groups_that_differ_in_spelling_are_one(tmp_path, spellings, groups):
    trials = [trial | {"g": spellings[trial["b"] % 4]} for trial in TRIALS]
    _, file, reading = read(write(tmp_path, "{y},{s},{g}", "label,score,group\n", trials=trials), by="group")
    assert len({*file.groups[0], *file.groups[1]}) == groups
    assert ("differ only in spelling" in str(reading.warnings)) == (groups < 4)
    assert len(set(zip(file.groups[1], SECOND[~SAME] % 4, strict=True))) == 4


@pytest.mark.parametrize("header", ["spk utt cm-label asv-label\n", "who file kind answer_here\n"])
def test_the_header_of_a_key_is_no_trial(tmp_path, header):
    key = write(tmp_path, "s{a} u{n} bonafide {word}", header, "key.txt")
    found, _, reading = read(write(tmp_path, "s{a} u{n} {s}"), key=key)
    assert (found, reading.warnings) == (EXPECTED, [])


@pytest.mark.parametrize(("code", "shift"), [(-1, 1), (-999, 0), (9999, 0), (0, 0), (0, 1)])
def test_a_score_that_stands_for_a_failure_is_asked_about(tmp_path, code, shift):
    trials = [trial | {"s": trial["s"] + shift} for trial in TRIALS] + [trial | {"s": code} for trial in TRIALS[:20]]
    path, failed = write(tmp_path, "{y} {s}", trials=trials), int(SAME[:20].sum())
    with pytest.raises(InvalidInputError, match=f"give --failure-score {code};"):
        read(path)
    assert read(path, options={"failure_score": [code]})[1].failures == (failed, 20 - failed)
    assert sum(map(len, read(path, options={"failure_score": [np.nan]})[0])) == 220


@pytest.mark.parametrize("scores", [SCORES.clip(0.2) - 0.2, (2 * SCORES).clip(max=1), (100 * SCORES).round().clip(0)])
def test_the_end_of_a_scale_is_no_failure(tmp_path, scores):
    np.savetxt(tmp_path / "s.txt", np.column_stack([SAME, scores]))
    assert read(tmp_path / "s.txt")[0] == (sorted(scores[SAME]), sorted(scores[~SAME]))


@pytest.mark.parametrize(
    ("row", "header", "plain", "attack"),
    [
        ("{a},{b},{k},{s}", "bio_ref_subject_id,probe_subject_id,probe_attack_type,score\n", "", "mask"),
        ("{y},{k},{s}", "label,is_attack,score\n", "0", "1"),
        ("{a},{b},{y},{k},{s}", "subject1,subject2,label,attack,score\n", "genuine", "print"),
        ("{y},{k},{s}", "label,PAI,score\n", "none", "print"),
        ("{y},{k},{s}", "label,system,score\n", "bonafide", "A07"),
        ("{y},{k},{s}", "label,presentation,score\n", "live", "Spoof"),
        ("u{a} {k} p{n} {s}", "", "u{b}", "attack"),
    ],
)
def test_a_column_that_marks_attacks(tmp_path, row, header, plain, attack):
    trials = [trial | {"k": plain.format_map(trial)} for trial in TRIALS] + [t | {"k": attack} for t in TRIALS[:50]]
    found, file, _ = read(write(tmp_path, row, header, trials=trials))
    assert (found, file.attacks) == (EXPECTED, 50)


def test_attacks_are_found_in_a_key_and_in_a_file_of_one_kind(tmp_path):
    trials = [t | {"k": "-"} for t in TRIALS] + [t | {"n": f"x{t['n']}", "k": "replay"} for t in TRIALS[:50]]
    key = write(tmp_path, "u{n},{k},{word}", "utt,attack,label\n", "key.csv", trials[::-1])
    found, file, _ = read(write(tmp_path, "u{n} {s}", trials=trials), key=key)
    assert (found, file.attacks) == (EXPECTED, 50)
    path = write(tmp_path, "{k},{s}", "attack,score\n", trials=trials)
    with pytest.raises(InvalidInputError, match="rows are spoofs"):
        read(path, path, reader=read_two)

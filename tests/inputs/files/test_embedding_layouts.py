"""Embeddings as other people's tools write them, and files that allow two readings."""

import json
import warnings

import numpy as np
import polars as pl
import pytest
import scipy.io

from veilmatch import Embeddings, InvalidInputError

VECTORS = np.random.default_rng(5).normal(size=(8, 20)).round(4)
NAMES = ["ann", "ann", "bo", "bo", "cy", "cy", "Sum", "Sum"]
BY_NAME = {name: VECTORS[2 * n : 2 * n + 2].tolist() for n, name in enumerate(NAMES[::2])}
ROWS = [
    {"n": n, "name": name, "id": 40 + n // 2, "path": f"db/{name}/{n}.jpg", "list": vector}
    | {"v": ",".join(map(str, vector)), "spaced": " ".join(map(str, vector)), "reprs": list(np.array(vector))}
    for n, (name, vector) in enumerate(zip(NAMES, VECTORS.tolist(), strict=True))
]


def numbered(stem):
    return ",".join(f"{stem}{n}" for n in range(20))


def write(tmp_path, row, header="", name="data.csv", rows=ROWS, encoding="utf-8"):
    (tmp_path / name).write_text("\n".join([header] * bool(header) + [row.format_map(each) for each in rows]), encoding)
    return tmp_path / name


def read(*arguments, **options):
    """The subjects and the warnings, once the vectors have been found right."""
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        data = Embeddings.read(*arguments, **options)
    assert data.vectors.tolist() == VECTORS.tolist()
    return data.subjects.tolist(), " ".join(str(each.message) for each in warned)


@pytest.mark.parametrize(
    ("row", "header"),
    [
        ("{name},{n}0,{id},{v}", f"student,x,y,{numbered('f')}"),
        ("{name},0.5,1.5,2.5,3.5,{v}", f"person,x1,y1,x2,y2,{numbered('dim ')}"),
        ("{name},9{n}.5,{v}", f"subject,blur,{numbered('vgg16_fc7_')}"),
        ("{name},9{n}.5,3{n},{v}", f"subject,face_quality,age,{','.join('abcdefghijklmnopqrst')}"),
        ("{n},{name},{v}", f"id,name,{numbered('e')}"),
        ("{path},{name},{v}", f"name,label,{numbered('e')}"),
        ("{n},{name},{v}", ""),
        ("{name},{id},{v}", ""),
        ("{path},{v},{name}", ""),
        ('{name},"[1, 2, 3, 4]","{reprs}"', "name,box,face"),
        ('{name},"array({list}, dtype=float32)"', "name,encoding"),
        ("{name},\"tensor([{list}], device='cuda:0')\"", "speaker,xvector"),
        ("{name}  [ {spaced} ]", ""),
    ],
)
def test_only_the_embedding_joins_the_embedding(tmp_path, row, header):
    assert read(write(tmp_path, row, header))[0] == NAMES


@pytest.mark.parametrize("row", ["{n},{id},{v}", "{v},{id}", "{id:.18e},{v}"])
def test_a_subject_that_is_a_number(tmp_path, row):
    assert read(write(tmp_path, row))[0] == [str(each["id"]) for each in ROWS]


NAMESAKES = [row | {"name": "Wei Li" if row["n"] < 2 else f"P {row['n']}"} for row in ROWS]


@pytest.mark.parametrize(
    ("row", "header", "option", "value"),
    [
        ("{n},{name},{v}", f"id,name,{numbered('e')}", "subject_column", "ID"),
        ("{name},{n},{v}", f"Full name,Badge no,{numbered('e')}", "subject_column", "badge no"),
        ("face,{n},{v}", f"label,employee,{numbered('e')}", "subject_column", "employee"),
        ("{name},n{n},{v}", "", "subject_column", 2),
        ("{n},{v},{v}", f"subject,{numbered('face')},{numbered('voice')}", "embedding_column", "face0:face19"),
        ('{n},"{list}","{list}"', "subject,arcface,facenet", "embedding_column", "facenet"),
    ],
)
def test_two_readings_are_refused_with_the_option_that_settles_them(tmp_path, row, header, option, value):
    path = write(tmp_path, row, header, rows=NAMESAKES)
    with pytest.raises(InvalidInputError, match=f"could each be .*--{option.replace('_', '-')}"):
        read(path)
    assert len(set(read(path, **{option: value})[0])) == 8
    with pytest.raises(InvalidInputError, match="has no column 'nothing'"):
        read(path, **{option: "nothing"})


def test_a_column_far_larger_than_the_others_is_warned_of(tmp_path):
    path = write(tmp_path, "{name},7{n}.5,{v}")
    with pytest.warns(UserWarning, match="column 2 is far larger.*--embedding-column"):
        assert Embeddings.read(path, embedding_column=None).dimension == 21
    assert read(path, embedding_column="3:22")[0] == NAMES


@pytest.mark.parametrize(("word", "total"), [("Total", np.sum), ("Mean", np.mean)])
def test_a_last_row_is_a_total_only_if_it_adds_up(tmp_path, word, total):
    footer = {"name": word, "v": ",".join(map(str, total(VECTORS, axis=0).round(4)))}
    subjects, warned = read(write(tmp_path, "{name},{v}", rows=[*ROWS, footer]))
    assert (subjects, "row 9 holds totals" in warned) == (NAMES, True)


@pytest.mark.parametrize(("name", "encoding"), [("Дарья", "cp1251"), ("Şükrü", "cp1254"), ("Šťastný", "cp1250")])
def test_an_encoding_is_never_assumed_without_a_word(tmp_path, name, encoding):
    path = write(tmp_path, name + ",{v}", encoding=encoding)
    try:
        said = read(path)[1]
    except InvalidInputError as error:
        said = str(error)
    assert ("1252" in said, "--encoding" in said) == (True, True)
    assert read(path, encoding=encoding) == ([name] * 8, "")
    for wrong in ("utf-8", "klingon"):
        with pytest.raises(InvalidInputError, match=f"as {wrong}"):
            read(path, encoding=wrong)


@pytest.mark.parametrize(
    ("row", "header", "name"),
    [
        ("{path} {name}", "", "utt2spk"),
        ("{name},{path}", "", "a.csv"),
        ("{id};{path};{name}", "age;file;person", "a.csv"),
    ],
)
def test_labels_are_matched_by_id_in_any_order(tmp_path, row, header, name):
    data = write(tmp_path, '{path},abc,"{list}"', "identity,hash,embedding")
    assert read(data, write(tmp_path, row, header, name, ROWS[::-1]))[0] == NAMES
    with pytest.raises(InvalidInputError, match=r"row 2.*'db/ann/0.jpg' has no subject"):
        read(data, write(tmp_path, row, header, name, ROWS[1:]))


@pytest.mark.parametrize(
    ("row", "header"), [("rec{n} {name}", ""), ("{n}\t{name}", ""), ("{name}", "Staff\n\nSubject")]
)
def test_labels_without_shared_ids_are_matched_in_order(tmp_path, row, header):
    np.save(tmp_path / "a.npy", VECTORS)
    assert read(tmp_path / "a.npy", write(tmp_path, row, header, "labels.txt"))[0] == NAMES


def as_float32_array(vector):
    return {str(n): value for n, value in enumerate(vector)}


RECORDS = [{"name": row["name"], "embedding": row["list"], "facial_area": {"x": 1, "y": 2}} for row in ROWS]
JSON = {
    "face-api": [{"label": name, "descriptors": rows} for name, rows in BY_NAME.items()],
    "face-api's matcher": {
        "distanceThreshold": 0.6,
        "labeledDescriptors": [
            {"_label": n, "_descriptors": list(map(as_float32_array, r))} for n, r in BY_NAME.items()
        ],
    },
    "records": RECORDS,
    "deepface by person": {n: [{"embedding": v, "face_confidence": 0.9} for v in rows] for n, rows in BY_NAME.items()},
    "by name": BY_NAME,
    "wrapped": {"faces": BY_NAME},
    "columns": {"encodings": VECTORS.tolist(), "names": NAMES, "model": "mine"},
    "pandas": {"subject": as_float32_array(NAMES), "vector": as_float32_array(VECTORS.tolist())},
    "pairs": [[row["name"], row["list"]] for row in ROWS],
}


@pytest.mark.parametrize("form", JSON)
def test_json(tmp_path, form):
    (tmp_path / "a.json").write_text(json.dumps(JSON[form], indent=1))
    assert read(tmp_path / "a.json") == (NAMES, "")


POINTS = [
    {"id": row["n"], "payload": {"name": row["name"], "hr": {"no": row["id"]}}, "vector": row["list"]} for row in ROWS
]
NESTED = {
    "Qdrant's points": POINTS,
    "Qdrant's answer": {"result": {"points": POINTS, "next_page_offset": None}, "status": "ok", "time": 0.01},
    "named vectors": [{"payload": each["payload"], "vector": {"face": each["vector"]}} for each in POINTS],
    "Pinecone": {
        "vectors": {f"v{p['id']}": {"values": p["vector"], "payload": p["payload"]} for p in POINTS},
        "ns": "",
    },
    "Elasticsearch": {"took": 1, "hits": {"total": {"value": 8}, "hits": [{"_source": each} for each in POINTS]}},
    "Chroma": {"embeddings": VECTORS.tolist(), "payload": [each["payload"] for each in POINTS], "uris": None},
}


@pytest.mark.parametrize("form", [*NESTED, "Parquet"])
def test_a_nested_field_is_a_column(tmp_path, form):
    if form in NESTED:
        (path := tmp_path / "a.json").write_text(json.dumps(NESTED[form]))
    else:
        pl.DataFrame(POINTS).write_parquet(path := tmp_path / "a.parquet")
    assert read(path)[0] == NAMES
    column = "_source." * (form == "Elasticsearch") + "payload.hr.no"
    assert read(path, subject_column=column)[0] == [str(row["id"]) for row in ROWS]
    with pytest.raises(InvalidInputError, match=r"its columns are .*payload\.name"):
        read(path, subject_column="payload.nothing")


def test_labels_whose_ids_are_spelled_otherwise(tmp_path):
    data = write(tmp_path, 'img{n}.jpg,"{list}"', "file,embedding")
    assert read(data, write(tmp_path, "faces/IMG{n:03},{name}", "file,person", "a.csv", ROWS[::-1]))[0] == NAMES
    with pytest.raises(InvalidInputError, match=r"'img0.jpg'.*'photo7'"):
        read(data, write(tmp_path, "photo{n},{name}", "file,person", "a.csv", ROWS[::-1]))


def test_json_lines_and_one_record(tmp_path):
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, RECORDS)))
    assert read(tmp_path / "a.jsonl") == (NAMES, "")
    for value in (RECORDS[0] | {"det": 0.5}, RECORDS[:1], as_float32_array(ROWS[0]["list"]), ROWS[0]["list"]):
        (tmp_path / "a.json").write_text(json.dumps(value))
        assert Embeddings.read(tmp_path / "a.json").vectors.tolist() == [ROWS[0]["list"]]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ([*JSON["face-api"], {"label": "di", "descriptors": []}], "row 5.*empty"),
        ([*RECORDS, {"name": "di"}], "row 9.*empty"),
        ([*RECORDS, {"embedding": ROWS[0]["list"]}], "row 9, column 'name': the cell is empty"),
        ([*RECORDS, {"name": "di", "embedding": [None] * 20}], "row 9.*NaN"),
    ],
)
def test_no_record_is_dropped(tmp_path, value, cause):
    (tmp_path / "a.json").write_text(json.dumps(value))
    with pytest.raises(InvalidInputError, match=cause):
        read(tmp_path / "a.json")


@pytest.mark.parametrize(
    "variables",
    [
        {"fea": VECTORS, "labels": NAMES},
        {"X": VECTORS.T, "names": np.array(NAMES, object)},
        {"gallery": {"features": VECTORS, "subjects": np.array(NAMES, object)[:, None]}},
        {"people": np.array(list(zip(NAMES, VECTORS, strict=True)), [("name", object), ("feature", object)])},
    ],
)
def test_matlab(tmp_path, variables):
    scipy.io.savemat(tmp_path / "a.mat", variables)
    assert read(tmp_path / "a.mat") == (NAMES, "")


def test_parquet_with_several_embeddings_a_row(tmp_path):
    pl.DataFrame({"person": list(BY_NAME), "faces": list(BY_NAME.values())}).write_parquet(tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet") == (NAMES, "")


def test_an_array_that_is_pickled_but_not_needed_is_left_out(tmp_path):
    np.savez(tmp_path / "a.npz", embeddings=VECTORS, subjects=NAMES, version=2, settings={"model": "mine"})
    subjects, warned = read(tmp_path / "a.npz")
    assert (subjects, "'settings' is pickled" in warned) == (NAMES, True)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.h5", b"\x89HDF\r\n", r"an HDF5 file.*JSON Lines, \.npy"),
        ("a.ark", b"utt1 \0BFV \x04", r"not text.*JSON Lines, \.npy"),
        ("a.mat", b"MATLAB 7.3".ljust(124) + b"\0\2IM", "-v7"),
        ("a.json", b'[{"embedding": [1, 2],}]', "line 1 column 23"),
    ],
)
def test_a_format_that_is_not_read_is_named(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InvalidInputError, match=cause):
        read(tmp_path / name)


def test_the_sdk_says_what_it_read(tmp_path):
    data = Embeddings.read(write(tmp_path, "{name},{id},{v}", f"subject,age,{numbered('e')}", rows=ROWS[:6]))
    assert data.read_as.endswith(
        "(embeddings: 6; dimensions: 20; subjects: 3; embedding columns: e0 to e19; subject column: subject; "
        "left-out column: age; encoding: utf-8)."
    )

import json
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.deployments import run_cli
from veilmatch import InvalidInputError, Key
from veilmatch.evaluation.auditing import calls, plugins, programs
from veilmatch.evaluation.auditing.programs import Command
from veilmatch.evaluation.population import synthesise

KEY = Key(bytes(32))
SCHEME = "import veilmatch\nclass Mine(veilmatch.Scheme):\n    def encode(self, vectors, key):\n        {}\n"
PROGRAM = """
import json, sys
for line in sys.stdin:
    asked = json.loads(line)
    if asked["request"] == "describe":
        answer = {"name": "signs", "answers": ["encode_probes", "compare_with_key"]}
    elif asked["request"] == "compare_with_key":
        pad = int(asked["key"][:2], 16)
        answer = {"scores": [[int(t[:2], 16) ^ pad == p[0] for p in asked["probes"]] for t in asked["templates"]]}
    else:
        signs = [sum((value > 0) << at for at, value in enumerate(vector)) for vector in asked["vectors"]]
        if asked["request"] == "encode":
            answer = {"templates": [f"{each ^ int(asked['key'][:2], 16):02x}" + "00" * (each % 3) for each in signs]}
        else:
            answer = {"templates": [[each] for each in signs]}
    print(json.dumps(answer), flush=True)
"""


def python(code):
    return Command(shlex.join([sys.executable, "-c", code]))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("return 1 / 0", "line 4: ZeroDivisionError"),
        ("return vectors", "whole numbers from 0 to 1"),
        ("return vectors[0] > 0", "one row of numbers for each"),
        ("return None", "one row of numbers for each"),
        ("return ['0110' for _ in vectors]", "or bytes for each"),
        ("return [b'one']", "one row of numbers for each"),
    ],
)
def test_a_faulty_plugin_is_blamed(tmp_path, body, cause):
    (tmp_path / "plugin.py").write_text(SCHEME.format(body))
    with pytest.raises(InvalidInputError, match=cause):
        plugins.load_scheme(f"{tmp_path}/plugin.py:Mine", 8)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("nowhere:Mine", "No module named"),
        ("nowhere.py:Mine", "no file nowhere.py"),
        ("json:Mine", "no attribute"),
        ("json:dumps", "subclass"),
    ],
)
def test_a_plugin_that_is_not_one(name, cause):
    with pytest.raises(InvalidInputError, match=cause):
        plugins.load_scheme(name, 8)


@pytest.mark.parametrize("file", ["mine.py", "json.py", "my-scheme.v2.py"])
def test_files_of_one_name_stay_apart_and_so_do_the_files_that_they_import(tmp_path, file):
    for length in (3, 5):
        (folder := tmp_path / str(length)).mkdir()
        (folder / "settings_of_mine.py").write_text(f"LENGTH = {length}\n")
        (folder / file).write_text(
            "from settings_of_mine import LENGTH\n" + SCHEME.format("return vectors[:, :LENGTH] > 0")
        )
    for length in (3, 5, 3):
        scheme = plugins.load_scheme(f"{tmp_path}/{length}/{file}:Mine", 8)
        assert calls.encode(scheme, np.eye(8), KEY).shape == (8, length)


def test_two_plugins_of_one_name_are_both_audited_and_a_linkable_one_fails_the_run(tmp_path):
    people = synthesise(120, seed=0, samples=3, dimension=16, correlation=0.9)
    np.savez(tmp_path / "people.npz", embeddings=people.vectors, subjects=people.subjects)
    pad = "__import__('numpy').random.default_rng(list(key.secret)).random(16) < 0.5"
    for folder, body in (("clear", "vectors[:, :16] > 0"), ("padded", f"(vectors[:, :16] > 0) ^ ({pad})")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "mine.py").write_text(SCHEME.format(f"return {body}"))
    clear, padded = (f"{tmp_path}/{folder}/mine.py:Mine" for folder in ("clear", "padded"))
    again = f"{tmp_path}/padded/../clear/mine.py:Mine"
    arguments = [word for name in (again, clear, padded) for word in ("--scheme", name)]
    done = run_cli("audit", tmp_path / "people.npz", *arguments, "--no-known-attacks", "--fail-above", 0.05, "--json")
    verdicts = {each["scheme"]: each["worst"]["templates"]["verdict"] for each in json.loads(done.stdout)["schemes"]}
    assert verdicts == {f"Mine ({clear})": "linkable", f"Mine ({padded})": "no link found", "unprotected": "linkable"}
    assert done.returncode == 1
    assert {line.split()[2] for line in done.stderr.splitlines() if line.startswith("Failed")} == {f"({clear})"}


def test_a_program_with_bytes_of_any_length_other_probes_and_a_keyed_yes_or_no(rng):
    scheme, key = plugins.load_scheme(python(PROGRAM), 8), Key(rng.bytes(32))
    vectors = np.where(np.arange(6)[:, None] >> np.arange(8) & 1, 1, -1) / np.sqrt(8)
    templates = calls.encode(scheme, vectors, key)
    assert scheme.name == "signs"
    assert list(templates) == [bytes([each ^ key.secret[0]]) + bytes(each % 3) for each in range(6)]
    assert np.array_equal(calls.match(scheme, templates, vectors, key), np.eye(6))


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (Command("no-such-program"), "cannot start"),
        (Command(""), "cannot start"),
        (python("pass"), "ended without an answer"),
        (python("print('Loading')"), "Loading.*not a JSON object"),
        (python("""print('{"error": "no licence"}')"""), "answered: no licence"),
        (python("""print('{"answers": ["verify"]}')"""), "may list"),
        (python("""print('{"alphabet": "bits"}')"""), "number of symbols"),
        (python("import sys\nfor _ in sys.stdin: print('{}', flush=True)"), 'must answer with "templates"'),
    ],
)
def test_a_program_that_breaks_the_protocol(command, cause):
    with pytest.raises(InvalidInputError, match=cause):
        plugins.load_scheme(command, 8)


def test_a_program_that_never_answers(monkeypatch):
    monkeypatch.setattr(programs, "PATIENCE_SECONDS", 0.3)
    with pytest.raises(InvalidInputError, match="must flush"):
        plugins.load_scheme(python("import time; time.sleep(30)"), 8)


@pytest.mark.thorough
def test_the_example_in_javascript():
    example = Path(__file__).parents[3] / "examples/fuzzy_commitment.js"
    done = run_cli("audit", "--program", shlex.join(["node", str(example)]), "--subjects", 48, "--json")
    found = json.loads(done.stdout)["schemes"][0]
    assert found["worst"]["templates"]["linkability"]["value"] > 0.8
    assert found["accuracy"]["fnmr"]["value"] < 0.3

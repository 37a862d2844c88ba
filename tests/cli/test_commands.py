import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.deployments import edit, free_ports, run_cli
from veilmatch.cli.app import main

NONCE = "0123456789abcdef"


@pytest.fixture
def cli(deployment, tmp_path, monkeypatch, capsys, cohort):
    """Runs a command in this process, in a folder of samples, and gives its exit status and output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VEILMATCH_PROFILE", str(deployment.profile))
    monkeypatch.setattr("signal.signal", lambda *_: None)
    np.savez("cohort.npz", embeddings=cohort.vectors, subjects=cohort.subjects)
    np.savez("three.npz", embeddings=cohort.vectors[:12], subjects=cohort.subjects[:12])
    np.save("ann.npy", cohort.vectors[0])
    np.save("other.npy", -cohort.vectors[0])
    np.save("nan.npy", np.full(64, np.nan))

    def run(line):
        monkeypatch.setattr(sys, "argv", ["veilmatch", *line.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        assert "Traceback" not in err
        return ended.value.code, json.loads(out) if "--json" in line else out + err

    return run


def test_from_a_new_collection_to_a_checked_decision(cli, name, deployment):
    assert cli(f"collection create {name} --scheme HE --calibrate cohort.npz --json")[1]["dimension"] == 64
    pseudonym = cli(f"enroll {name} ann ann.npy --json")[1]["pseudonym"]
    check = f"check d.txt --keys {deployment.profile}/decision-keys.json --collection {name} --pseudonym {pseudonym}"
    for sample, status in (("ann", 0), ("other", 1)):
        code, answer = cli(f"verify {name} ann {sample}.npy --nonce {NONCE} --decision d.txt --json")
        assert (code, answer["accepted"]) == (status, not status)
        assert cli(f"{check} --nonce {NONCE}")[0] == status
    Path("d.txt").write_text(json.dumps(answer))  # A gateway's answer has the token under the same key.
    assert cli(f"{check} --nonce {NONCE}") == (1, "genuine: no match\n")
    assert cli(f"{check} --nonce {NONCE}x") == (2, "Error: the decision was made for another nonce\n")
    assert cli(f"revoke {name} ann")[0] == 0
    assert cli(f"verify {name} ann ann.npy --json") == (
        2,
        {"error": f"collection '{name}' has no subject 'ann'", "reason": "UNKNOWN_SUBJECT"},
    )
    assert cli(f"collection delete {name}")[0] == 2
    assert cli(f"collection delete {name} --yes")[0] == 0
    assert name not in cli("collection list --json")[1]["collections"]


def test_enrolling_a_file_twice_adds_nothing(cli, name):
    cli(f"collection create {name} --scheme biohash --dimension 64 --threshold 0.3")
    assert cli(f"enroll {name} --from three.npz --force --json")[1]["templates"] == 12
    assert cli(f"enroll {name} --from three.npz --json")[1]["subjects_skipped"] == 3
    assert list(cli(f"collection show {name} --json")[1]["subjects"].values()) == [4, 4, 4]


def test_search_erasure_and_backup(cli, name, deployment, tmp_path):
    cli(f"collection create {name} --dimension 64 --threshold 0.9")
    cli(f"enroll {name} --from three.npz --force")
    code, found = cli(f"identify {name} ann.npy --nonce {NONCE} --decision d.txt --json")
    assert (code, found["subjects"]) == (0, ["synthetic-00000"])
    check = f"check d.txt --keys {deployment.profile}/decision-keys.json --collection {name} --nonce {NONCE} --json"
    assert cli(check)[1]["pseudonym"] == cli(f"enroll {name} synthetic-00000 ann.npy --json")[1]["pseudonym"]
    assert cli(f"revoke {name} synthetic-00000")[0] == cli(f"collection compact {name}")[0] == 0
    assert cli(f"identify {name} ann.npy") == (1, "no match\n")
    assert cli("keys destroy --yes") == (0, "There is no old key to destroy.\n")
    assert cli(f"backup {deployment.folder}/keyholder k.db")[0] == 0
    assert cli(f"restore {deployment.folder}/keyholder k.db --yes")[0] == 0


def test_groups(cli, name):
    cli(f"collection create {name} --dimension 64 --threshold 0.3")
    assert cli(f"group create {name} night --from three.npz --calibrate cohort.npz --json")[1]["size"] == 3
    assert [cli(f"group verify {name} night {sample}.npy")[0] for sample in ("ann", "other")] == [0, 1]
    assert cli(f"group remove {name} night synthetic-00000 --json")[1]["size"] == 2
    assert cli(f"group add {name} night bo other.npy")[0] == 0
    assert cli(f"group show {name} night --json")[1]["members"] == ["bo", "synthetic-00001", "synthetic-00002"]
    assert [cli(f"group verify {name} night {sample}.npy")[0] for sample in ("ann", "other")] == [1, 0]
    again = f"group create {name} night --from three.npz --calibrate cohort.npz --method sparse --clear --replace"
    assert "so give its rate" in cli(again)[1]
    again += " --false-positive-rate 0.05"
    assert "Warning: 3 members are so few" in cli(f"{again} --code-length 512")[1]
    code, said = cli(f"group add {name} night bo other.npy")
    assert (code, "give away the code of the member" in said) == (2, True)
    assert cli(f"group delete {name} night")[0] == 0


def test_a_group_of_enrolled_people(cli, name, tmp_path):
    def members():
        return cli(f"group show {name} night --json")[1]["members"]

    cli(f"collection create {name} --dimension 64 --threshold 0.6")
    cli(f"enroll {name} ann ann.npy")
    cli(f"enroll {name} bo other.npy")
    assert "0 members" in cli(f"group create {name} night")[1]
    assert cli(f"group verify {name} night ann.npy") == (1, "not a member\n")
    assert [cli(f"group add {name} night ann")[1].split(" 'night'")[0] for _ in "12"] == ["Added ann to", "ann is in"]
    assert cli(f"group show {name} night") == (0, "'night': enrolled people, threshold 0.6000, 1 member.\n  ann\n")
    assert [cli(f"group verify {name} night {sample}.npy")[0] for sample in ("ann", "other")] == [0, 1]
    assert "takes one name and no sample" in cli(f"group add {name} night bo other.npy")[1]
    assert "`collection update`" in cli(f"group update {name} night --threshold 0.5")[1]
    assert (cli(f"group remove {name} night ann")[0], members(), cli(f"verify {name} ann ann.npy")[0]) == (0, [], 0)

    (tmp_path / "rota.csv").write_text("Night shift\n\nName;Team\nbo;A\nbo;B\n")
    said = cli(f"group create {name} night --subject ann --subjects-from rota.csv --replace")[1]
    assert ("Read rota.csv (subjects: 1; subject column: Name" in said, members()) == (True, ["ann", "bo"])
    assert "They are in the group 'night'" in cli(f"records {name} ann")[1]
    assert "Took them out of the group 'night'" in cli(f"forget {name} ann")[1]
    assert (cli(f"revoke {name} bo")[0], members()) == (0, [])

    cli(f"enroll {name} --from three.npz --force")
    assert cli(f"group create {name} all --subjects-from three.npz --json")[1]["size"] == 3


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("group create NAME g --subject ann --subject bo", "has no subject 'ann', 'bo'"),
        ("group create NAME g --subject ann --from three.npz --calibrate cohort.npz", "leave out --from, --calibrate"),
        ("group create NAME g --subject ann --false-positive-rate 0.05", "leave out --false-positive-rate"),
        ("group create NAME g --subjects-from three.npz --method exact --encrypted", "leave out --method, --encrypted"),
        ("group create NAME g --surjection types", "leave out --surjection"),
        ("group create NAME g --from three.npz", "needs both --from and --calibrate"),
        ("group create NAME g --subjects-from ann.npy", "which column has the subjects"),
        ("verify NAME ann nan.npy", "NaN"),
        ("verify NAME ann missing.npy", "there is no file missing.npy"),
        ("verify NAME ann three.npz", "several subjects"),
        ("verify NAME ann ann.npy --nonce short", "nonce"),
        ("verify nowhere ann ann.npy", "no collection 'nowhere'"),
        ("verify NAME ann ann.npy --profile .", "veilmatch init"),
        ("enroll NAME ann", "one or more samples"),
        ("enroll NAME --from ann.npy", "--labels"),
        ("collection create x --calibrate three.npz", "3 people are too few"),
        ("collection create x --calibrate cohort.npz --fmr 5", "fraction"),
        ("group create NAME g --from three.npz --calibrate three.npz", "everyone in the cohort is a member"),
        ("simulate --scheme rot13", "choose from"),
        ("simulate --out ann.npy/report", "cannot make the folder"),
        ("group create NAME g --from three.npz --calibrate cohort.npz --clear", "always encrypted"),
        ("group evaluate --sizes 4,x", "whole numbers"),
        ("group evaluate three.npz", "needs 4 people"),
        ("group theory --size 16 --p 1.5", "p must be"),
        ("group theory --size 16 --surjection best", "choose types"),
        ("group theory --size 16 --correlation 2", "from 0 to 1"),
        ("group plan cohort.npz --size 4 --correlation 0.5", "either a file"),
        ("identify NAME ann.npy --limit 0", "from 1 to 100"),
        ("keys destroy", "--yes"),
        ("keys lock .", "VEILMATCH_NEW_PASSPHRASE"),
        ("backup . b.db", "not one of the folders"),
        ("init new --database mysql://db/x", "postgresql://"),
        ("measure", "give either"),
        ("serve .", "there is no server.toml"),
    ],
)
def test_bad_input_exits_with_2_and_says_why(cli, name, line, cause):
    cli(f"collection create {name} --dimension 64 --threshold 0.3")
    code, said = cli(line.replace("NAME", name))
    assert (code, cause in said) == (2, True), said


def test_init_never_overwrites_and_a_service_that_is_down_is_not_a_non_match(cli, tmp_path):
    assert cli("init new --port {} --keyholder-port {}".format(*free_ports()))[0] == 0
    before = (tmp_path / "new/client/keys.json").read_bytes()
    assert cli("init new")[0] == 2
    assert (tmp_path / "new/client/keys.json").read_bytes() == before
    code, said = cli("--profile new/client verify staff ann ann.npy")
    assert (code, "is it running" in said) == (3, True)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("workers = 0", "wrokers = 2", "wrokers"),
        ("format = 1", "format = 99", "newer"),
        (":PORT", "", "HOST:PORT"),
        ("= false", "= no", "line"),
    ],
)
def test_a_faulty_setting_is_named(cli, tmp_path, old, new, cause):
    cli("init new --port {} --keyholder-port {}".format(*(ports := free_ports())))
    edit(tmp_path / "new/server/server.toml", old.replace("PORT", str(ports[0])), new)
    code, said = cli("serve new/server")
    assert (code, cause in said) == (2, True), said


def test_group_theory(cli):
    found = cli("group theory --size 15 --correlation 0.83 --json")[1]
    assert [round(found[key], 6) for key in ("compactness", "security", "verification")] == [
        2.079380,
        0.658578,
        0.013119,
    ]


def test_help_and_import_load_nothing_heavy():
    code = (
        "import sys, veilmatch.cli.app; print([m for m in ('numpy', 'grpc', 'tenseal', 'polars') if m in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
    assert "simulate" in run_cli("--help").stdout

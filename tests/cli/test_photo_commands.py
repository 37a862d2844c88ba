"""From photos to decisions over gRPC: ORL's faces with dlib's real weights, and synthetic fingers."""

import base64
import io
import json
import runpy
import shutil
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import veilmatch
from benchmarks.spoiling import blurred, turned
from tests.deployments import run_cli
from tests.photos import finger
from tests.thresholds import subject_score
from veilmatch import Client, Embeddings, Extractor, InvalidDecisionError, InvalidInputError, UnusablePhotoError
from veilmatch.cli import photos
from veilmatch.cli.app import main
from veilmatch.evaluation import measures
from veilmatch.evaluation.dataset import Dataset
from veilmatch.evaluation.reports.photo_quality import quality_sections
from veilmatch.inputs.embeddings import select
from veilmatch.inputs.extractors.recipes import Dlib
from veilmatch.shared.vectors import unit

DOOR = Path(__file__).parents[2] / "examples/door.py"


@pytest.fixture(scope="module", params=[2, pytest.param(10, marks=pytest.mark.thorough)], ids="{} each".format)
def orl(request, real_data, dlib_models, tmp_path_factory):
    """The embeddings of so many photos of each of the 40 people, what `embed` said, and how many photos it had."""
    folder = tmp_path_factory.mktemp("orl")
    chosen = [photo for photo in real_data.glob("orl/*/*.png") if int(photo.stem) <= request.param]
    for photo in chosen:
        (folder / "photos" / photo.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, folder / "photos" / photo.parent.name)
    options = "--out", folder / "orl.npz", "--extractor", "dlib", "--model-dir", dlib_models, "--json"
    done = run_cli("embed", folder / "photos", *options)
    assert done.returncode == 0, done.stderr
    return folder / "orl.npz", json.loads(done.stdout), 40 * request.param


@pytest.fixture
def cli(deployment, tmp_path, monkeypatch, capsys):
    """Runs a command in this process, which also does the embedding."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VEILMATCH_PROFILE", str(deployment.profile))
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("warnings.showwarning", None)
    monkeypatch.setattr(photos, "reader", lambda usual=photos.reader: replace(usual(), workers=0))

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["veilmatch", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, "".join(capsys.readouterr())

    return run


@pytest.fixture
def fingers(tmp_path):
    for person in range(10):
        (tmp_path / f"fingers/p{person}").mkdir(parents=True)
        for sample in range(2):
            finger(person, sample, (200, 120)).save(tmp_path / f"fingers/p{person}/{sample}.png")
    (tmp_path / "fingers/p0/2.png").write_text("x")
    return tmp_path / "fingers"


def test_orl_from_photos_to_encrypted_decisions(orl, client, name):
    assert orl[1]["embeddings"] + len(orl[1]["failures"]) == orl[2]
    assert orl[1]["failure_to_acquire_rate"] <= 0.02
    people = Embeddings.read(orl[0]).by_subject()
    staff, names = client.create_collection(name, scheme="he", extractor="dlib"), list(people)
    for subject, rows in people.items():
        staff.enroll(subject, rows[0])
    mated, non_mated, genuine, impostor = [], [], [], []
    for at, (subject, rows) in enumerate(people.items()):
        for turn, row in enumerate(rows[1::2]):
            other = names[(at + 8 * turn + 1) % 40]
            for claimed, decisions, scores in ((subject, mated, genuine), (other, non_mated, impostor)):
                decisions.append(staff.verify(claimed, row))
                scores.append(subject_score(staff, claimed, people[claimed][0], row))
    assert list(map(bool, mated + non_mated)) == [score >= staff.threshold for score in genuine + impostor]
    eer = measures.eer(np.array(genuine), np.array(impostor)).value
    print(
        f"EER {eer:.4f}; accepted {np.mean(list(map(bool, mated))):.4f} and {np.mean(list(map(bool, non_mated))):.4f}"
    )
    print(f"{len(mated) + len(non_mated)} decisions; {len(orl[1]['failures'])} photos failed")
    assert eer <= 0.015
    assert sum(map(bool, mated)) >= 0.95 * len(mated)
    assert sum(map(bool, non_mated)) <= 0.02 * len(non_mated)


def test_dlibs_threshold_gives_its_stated_fmr_on_lfw(real_data):
    data = Embeddings.read(real_data / "embeddings/lfw_dlib.npz")
    vectors = unit(data.vectors[np.unique(data.subjects, return_index=True)[1][:2_000]])
    assert 0.0005 < ((vectors @ vectors.T)[np.triu_indices(len(vectors), 1)] >= Dlib.origin.threshold).mean() < 0.002


def test_a_path_bytes_and_pixels_are_samples(deployment, dlib_models, real_data, name):
    ann, other = real_data / "orl/s0001", real_data / "orl/s0002/01.png"
    with Client.from_profile(deployment.profile, model_dir=dlib_models) as client:
        client.create_collection(name, extractor="dlib").enroll("ann", ann / "01.png")
        staff, image = client.collection(name), Image.open(ann / "03.png")
        as_wide_as_an_embedding = np.asarray(image.resize((128, 156)))
        for probe in (
            str(ann / "03.png"),
            (ann / "03.png").read_bytes(),
            np.asarray(image.convert("RGB")),
            image,
            io.BytesIO((ann / "03.png").read_bytes()),
            "data:image/png;base64," + base64.b64encode((ann / "03.png").read_bytes()).decode(),
            as_wide_as_an_embedding,
        ):
            assert staff.verify("ann", probe)
        assert not staff.verify("ann", other)


def test_no_error_repeats_a_sample(deployment, real_data, name, rng):
    text = base64.b64encode((real_data / "orl/s0001/01.png").read_bytes()).decode()
    numbers = json.dumps(rng.normal(size=8).round(3).tolist())
    with Client.from_profile(deployment.profile, model_dir=real_data / "models/onnx") as client:
        staff = client.create_collection(name, extractor="onnx", threshold=0.3)
        calls = (
            partial(staff.verify, "ann"),
            partial(staff.enroll, "ann"),
            staff.enroll_many,
            Embeddings.read,
            Extractor().embed,
        )
        for sample in (text, Path(text), f"data:image/png;base64,{text[:3_000]}", f"data:,{text}", numbers):
            for call in calls:
                with pytest.raises(UnusablePhotoError) as caught:
                    call(sample)
                assert not any(part in str(caught.value) for part in (text[:12], numbers[1:6]))


def test_a_missing_model_is_no_fault_of_the_photo(deployment, real_data, name, tmp_path):
    """The walk-through's own `log_in` is run."""
    page = (DOOR.parents[1] / "docs/tutorials/door.md").read_text()
    with Client.from_profile(deployment.profile, model_dir=tmp_path) as client:
        scope = {"veilmatch": veilmatch, "staff": client.create_collection(name, extractor="dlib")}
        exec(page[page.index("def log_in") : page.index("assert log_in")], scope)
        assert scope["log_in"]("ann", (real_data / "orl/s0001/01.png").read_bytes()) == 503


@pytest.fixture
def a_third_poor(cli, real_data, monkeypatch):
    """A folder with a plain, a turned and a blurred photo of each of 9 people, and the command that embeds it."""
    monkeypatch.setenv("VEILMATCH_MODEL_DIR", str(real_data / "models/onnx"))
    for person in range(1, 10):
        Path(f"photos/{person}").mkdir(parents=True)
        for sample, spoil in enumerate((turned(0), turned(90 * person), blurred(3)), 1):
            spoil(Image.open(real_data / f"orl/s{person:04}/0{sample}.png")).save(f"photos/{person}/{sample}.png")
    return "embed", "photos", "--out", "all.npz", "--extractor", "onnx"


@pytest.mark.thorough
@pytest.mark.filterwarnings("default")
def test_simulate_reports_the_photos_quality(cli, a_third_poor):
    cli(*a_third_poor, "--allow-poor-photos")
    status, said = cli("simulate", "all.npz", "--scheme", "biohash", "--out", "report")
    assert (status, "33.3% (as the check does)" in said) == (0, True)
    assert "Photo quality" in Path("report/report.html").read_text()


@pytest.mark.filterwarnings("default")
def test_an_option_keeps_poor_photos_and_shows_their_harm(cli, a_third_poor, name):
    assert "9 of these 27 photos are poor" in cli(*a_third_poor, "--allow-poor-photos")[1]
    data = Dataset.load(Path("all.npz"), None, subjects=4, samples=3, seed=0)
    everything, *_, checked = json.loads(json.dumps(data.describe()))["photo_quality"]["remainders"]
    assert everything["fmr"] > 0.08 > 0.04 > checked["fmr"]
    assert quality_sections(data)[0].tables[0].rows[-1][0] == "33.3% (as the check does)"
    said = cli(*a_third_poor)[1]
    assert ("Kept 18 of them" in said, said.count("3.png: the face is blurred")) == (True, 9)

    cli("collection", "create", name, "--extractor", "onnx", "--threshold", 0.35)
    assert cli("enroll", name, "ann", "photos/1/3.png")[0] == 2
    assert cli("enroll", name, "ann", "photos/1/3.png", "--allow-poor-photos")[0] == 0
    assert [cli("verify", name, "ann", "photos/2/3.png", *more)[0] for more in ((), ["--allow-poor-photos"])] == [2, 0]


@pytest.mark.filterwarnings("default")
def test_folders_of_several_people_are_refused(cli, real_data, name, monkeypatch):
    monkeypatch.setenv("VEILMATCH_MODEL_DIR", str(real_data / "models/onnx"))
    for part, photo in (("val", "04.png"), ("train", "05.png"), ("train", "06.png")):
        for person in ("s0011", "s0012", "s0013", "s0014"):
            Path("split", part, person).mkdir(parents=True, exist_ok=True)
            shutil.copy(real_data / "orl" / person / photo, Path("split", part, person))
    cli("collection", "create", name, "--extractor", "onnx", "--threshold", 0.35)
    assert cli("embed", "split", "--out", "split.npz", "--extractor", "onnx")[0] == 0
    for data, place in (("split.npz", "'train' (row 1, "), ("split", "'train' (split/train/s0011/05.png, ")):
        status, said = cli("enroll", name, "--from", data)
        assert (status, place in " ".join(said.split())) == (2, True)
    assert cli("enroll", name, "--from", "split/train")[0] == 0


@pytest.mark.thorough
def test_the_door(orl, deployment, client, dlib_models, real_data, name, monkeypatch, capsys, tmp_path):
    data = Embeddings.read(orl[0])
    members = select(data, np.flatnonzero(np.isin(data.subjects, ["s0001", "s0002", "s0003"]))[::2])
    staff = client.create_collection(name, calibrate=orl[0], fmr=0.01)
    others = select(data, data.subjects != "s0018")
    group = staff.create_group("night", members, cohort=others, false_positive_rate=0.12)
    Image.new("RGB", (90, 90)).save(tmp_path / "dark.png")
    monkeypatch.setenv("VEILMATCH_MODEL_DIR", str(dlib_models))
    example = runpy.run_path(str(DOOR))
    for photo, pseudonym, status, said in (
        (real_data / "orl/s0002/02.png", group.pseudonym, 0, "Come in"),
        (real_data / "orl/s0018/02.png", group.pseudonym, 1, "Members only"),
        (tmp_path / "dark.png", group.pseudonym, 2, "no face"),
        (real_data / "orl/s0002/02.png", "00", 3, "another subject or group"),
    ):
        monkeypatch.setattr(sys, "argv", ["door", str(deployment.profile), name, "night", pseudonym, str(photo)])
        assert example["main"]() == status
        assert said in capsys.readouterr().out
    earlier = group.verify(members.vectors[0]).token
    with pytest.raises(InvalidDecisionError, match="another nonce"):
        example["Door"](deployment.profile / "decision-keys.json", name, group.pseudonym).admits(lambda _: earlier)


@pytest.mark.filterwarnings("default")
def test_commands_take_folders_and_photos(cli, fingers, name):
    status, said = cli(
        "collection", "create", name, "--scheme", "biohash", "--calibrate", fingers, "--fmr", 0.1, "--extractor", "WLD"
    )
    assert (status, "extractor wld" in said, "left out" in said and "p0/2.png" in said) == (0, True, True)
    assert "10 subjects with 20 templates" in cli("enroll", name, "--from", fingers)[1]
    assert "has 2 templates" in cli("enroll", name, "ann", fingers / "p3")[1]
    assert [cli("verify", name, "ann", fingers / f"p{person}/1.png")[0] for person in (3, 4)] == [0, 1]
    assert "p0/2.png: it is not an image" in cli("enroll", name, "bo", fingers / "p0")[1]
    assert "several folders" in cli("enroll", name, "bo", fingers)[1]
    assert cli("verify", name, "bo", fingers / "p0/0.png")[0] == 2


def test_group_commands_take_photos(cli, fingers, name):
    for person in range(10, 30):
        (fingers / f"p{person}").mkdir()
        finger(person, 0, (200, 120)).save(fingers / f"p{person}/0.png")
    for member in ("p1", "p2"):
        shutil.copytree(fingers / member, f"members/{member}")
    assert cli("collection", "create", name, "--calibrate", fingers, "--fmr", 0.1, "--extractor", "wld")[0] == 0
    assert (
        cli("group", "create", name, "g", "--from", "members", "--calibrate", fingers, "--false-positive-rate", 0.2)[0]
        == 0
    )
    finger(99, 0, (200, 120)).save("new.png")
    assert cli("group", "add", name, "g", "new", "new.png")[0] == 0
    assert [cli("group", "verify", name, "g", photo)[0] for photo in ("new.png", fingers / "p1/1.png")] == [0, 0]


def test_embed_lists_failures_and_reports_give_their_rate(cli, fingers, short_practice):
    status, said = cli("embed", fingers, "--out", "veins.npz", "--extractor", "wld")
    assert (status, f"1 of 21 photos failed (4.76%):\n  {fingers}/p0/2.png: it is not an image" in said) == (0, True)
    for data in (["veins.npz"], [fingers, "--extractor", "wld"]):
        status, said = cli("audit", *data, "--scheme", "unprotected", "--no-known-attacks", "--out", "report")
        assert (status, "failed to acquire 1 of 21 photos (4.76%)" in said) == (0, True)
        assert json.loads(Path("report/report.json").read_text())["data"]["failure_to_acquire_rate"] == 1 / 21


def test_failures_are_counted_by_group(cli, fingers):
    rows = [f"{each},{each.parent.name},{('Left', 'right')[each.parent.name > 'p1']}" for each in fingers.glob("*/*")]
    Path("photos.csv").write_text("\n".join(["path,subject,hand", *sorted(rows)]))
    status, said = cli("embed", "photos.csv", "--out", "veins.npz", "--extractor", "wld", "--by", "hand")
    assert (status, "  Left: 1 of 5 (20.00%)\n  right: 0 of 16 (0.00%)" in said) == (0, True)
    assert Embeddings.read("veins.npz").refusals == {"Left": (1, 5), "right": (0, 16)}
    status, said = cli("embed", fingers, "--out", "veins.npz", "--extractor", "wld", "--by", "hand")
    assert (status, "give a table" in said) == (2, True)


def test_a_collection_refuses_another_extractors_samples(cli, fingers, client, name, rng):
    cli("embed", fingers / "p1/0.png", "--out", "one.npz", "--extractor", "wld")
    cli("embed", fingers, "--out", "all.npz", "--extractor", "wld")
    assert (
        "128 dimensions, threshold 0.4300, extractor sface"
        in cli("collection", "create", name, "--extractor", "sface")[1]
    )
    for command in (
        ("enroll", name, "ann", "one.npz"),
        ("enroll", name, "--from", "all.npz"),
        ("verify", name, "ann", "one.npz"),
        ("group", "create", name, "g", "--from", "all.npz", "--calibrate", "all.npz"),
        ("collection", "create", f"{name}2", "--calibrate", "all.npz", "--extractor", "dlib"),
    ):
        status, said = cli(*command)
        assert (status, "embedded by wld" in said) == (2, True)
    assert client.collection(name).enroll("ann", rng.normal(size=128)) == 1
    with pytest.raises(InvalidInputError, match="takes no photos"):
        client.create_collection(f"{name}3", dimension=128, threshold=0.3).enroll("ann", fingers / "p1/0.png")


def test_a_known_threshold_is_carried_to_a_hashed_schemes_scale(client, name):
    hashed = client.create_collection(name, scheme="biohash", extractor="sface")
    assert 0 < hashed.threshold - (1 - 2 * np.arccos(0.43) / np.pi) < 0.15
    for options, message in (
        ({"extractor": "wld"}, "depends on the sensor"),
        ({"extractor": "wld", "dimension": 100}, "no threshold is known"),
        ({"extractor": "dlib", "dimension": 512}, "128 dimensions, not 512"),
        ({"extractor": "arcface"}, "choose one of sface, onnx"),
    ):
        with pytest.raises(InvalidInputError, match=message):
            client.create_collection(f"{name}2", **options)

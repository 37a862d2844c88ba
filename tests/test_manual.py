"""The tutorials and guides, run as a reader would type them, and the links between the pages."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from PIL import Image

from tests.deployments import WITH_FEW_GROUPS, WITH_SHORT_PRACTICE, free_ports
from tests.promises.released import Moved
from tools.reference.__main__ import PAGES

ROOT = Path(__file__).parents[1]
# The commands as typed, but on free ports and on few people.
PRELUDE = """set -eu
veilmatch() {{
  case $1 in
    init) command veilmatch "$@" --port {0} --keyholder-port {1} ;;
    simulate) python3 -c {few_groups} "$@" --subjects 20 ;;
    audit) python3 -c {short_practice} "$@" --subjects 20 --no-known-attacks ;;
    serve | keyholder | gateway) exec veilmatch "$@" ;;
    *) command veilmatch "$@" ;;
  esac
}}
"""


def as_script(text):
    """A line that ends in '# exits with N' must do so, and every other line must succeed."""
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if language == "python":
            yield f"python3 -c {shlex.quote(block)}"
        elif language == "sh":
            yield re.sub(r"(?m)^(.*?) +# exits with (\d)$", r"status=0; \1 || status=$?; test $status = \2", block)


def follow(text, folder, **variables):
    words = {"short_practice": WITH_SHORT_PRACTICE, "few_groups": WITH_FEW_GROUPS}
    prelude = PRELUDE.format(*free_ports(), **{name: shlex.quote(each) for name, each in words.items()})
    script = prelude + "\n".join(as_script(text)) + "\nwait"
    environment = os.environ | variables | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    del environment["VEILMATCH_BACKUP_PASSPHRASE"]
    with (folder / "transcript").open("w+") as transcript:
        shell = subprocess.Popen(
            ["bash", "-c", script],
            cwd=folder,
            env=environment,
            stdout=transcript,
            stderr=transcript,
            start_new_session=True,
        )
        try:
            shell.wait(600)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
        transcript.seek(0)
        said = transcript.read()
    assert shell.returncode == 0, said
    return said


def page(name):
    return (ROOT / "docs" / name).read_text()


def test_a_first_verification_and_a_leaver(tmp_path):
    said = follow(page("tutorials/first-verification.md") + WAIT + page("tutorials/leaver.md"), tmp_path)
    assert all(words in said for words in ("\nmatch\nno match\nann\ncome in\n", "has no subject 'ann'"))


@pytest.mark.thorough
def test_an_audit(tmp_path):
    made_up = page("tutorials/first-verification.md").partition("## 2.")[0]
    said = follow(made_up + page("tutorials/audit.md"), tmp_path)
    assert all(words in said for words in ("Linkable with the keys", "Linkable: "))
    assert "Simulated deployment" in (tmp_path / "report/report.html").read_text()


def test_the_readme_names_only_targets_that_exist():
    targets = re.findall(r"\bmake ([a-z-]+)[ `]", (ROOT / "README.md").read_text())
    assert len(targets) >= 4
    subprocess.run(["make", "--dry-run", *targets], cwd=ROOT, check=True, capture_output=True)


@pytest.mark.thorough
def test_the_upgrade_from_release_0_2(tmp_path):
    shutil.unpack_archive(ROOT / "tests/promises/deployment-0.2.0.tar.xz", tmp_path / "deploy")
    Moved(tmp_path / "deploy")
    shown = "\n```sh\nveilmatch collection show he --profile deploy/client\n```\n"
    said = follow(page("how-to/upgrading.md") + shown + STOP, tmp_path, VEILMATCH_PASSPHRASE="a frozen passphrase")
    assert all(words in said for words in ("Destroyed key 1", "Zoë (1 template)"))


@pytest.mark.thorough
def test_a_door(tmp_path, real_data, dlib_models):
    """With dlib's model for SFace, which no test may fetch."""
    for person in range(1, 26):
        (tmp_path / f"photos/{person}").mkdir(parents=True)
        (tmp_path / f"photos/{person}/1.png").symlink_to(real_data / f"orl/s{person:04}/01.png")
    for name, photo in (("ann", "s0030/01"), ("ann-again", "s0030/02"), ("stranger", "s0038/01")):
        Image.open(real_data / f"orl/{photo}.png").save(tmp_path / f"{name}.jpg")
    said = follow(page("tutorials/door.md").replace("sface", "dlib"), tmp_path, VEILMATCH_MODEL_DIR=str(dlib_models))
    assert all(words in said for words in ("genuine: match", "another nonce", "lacks the right"))


SITE = """```python
import numpy as np
people = np.random.default_rng(0).normal(size=(100, 1, 32)) + 0.3 * np.random.default_rng(1).normal(size=(100, 2, 32))
np.savez("cohort.npz", embeddings=people.reshape(-1, 32), subjects=np.repeat([f"e{1000 + n}" for n in range(100)], 2))
np.save("probe.npy", people[42, 0])
```
```sh
veilmatch init deploy
veilmatch serve deploy/server &
veilmatch keyholder deploy/keyholder &
export VEILMATCH_PROFILE=deploy/client
veilmatch ping --wait 60
veilmatch collection create staff --calibrate cohort.npz
veilmatch enroll staff --from cohort.npz
```
"""
WAIT = "\n```sh\nwait\n```\n"
STOP = "\n```sh\nkill $(jobs -p)\nwait\n```\n"


@pytest.mark.thorough
@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_the_drill_and_a_persons_rights(tmp_path, request, database):
    """Every folder and database is deleted between the page's two blocks of commands."""
    before, after = page("how-to/backups.md").split("Now suppose")
    loss, variables = "rm -r deploy", {}
    if database == "postgres":
        variables = {
            f"VEILMATCH_{role}_DATABASE": request.getfixturevalue("new_postgres")() for role in ("SERVER", "KEYHOLDER")
        }
        statement = "DROP SCHEMA public CASCADE; CREATE SCHEMA public"
        empty = f"import psycopg, sys; psycopg.connect(sys.argv[1], autocommit=True).execute('{statement}')"
        loss += "".join(f'\npython3 -c "{empty}" {url}' for url in variables.values())
    verify = "\n```sh\nveilmatch verify staff e1042 probe.npy\n```\n"
    drill = SITE + before + STOP + f"```sh\n{loss}\n```\n" + after + verify
    said = follow(drill + page("how-to/people.md") + STOP, tmp_path, **variables)
    assert all(words in said for words in ("The database was gone", "\nmatch\n", "Erased 2 templates", "\ne1043\n"))


@pytest.mark.thorough
def test_changing_a_threshold_a_face_model_and_each_secret(tmp_path, real_data):
    (tmp_path / "models").symlink_to(real_data / "models/onnx")
    for person in range(1, 29):
        (tmp_path / f"photos/e{1030 + person}").mkdir(parents=True)
        (tmp_path / f"photos/e{1030 + person}/1.png").symlink_to(real_data / f"orl/s{person:04}/01.png")
    before, after = page("how-to/collections.md").split("Make the groups again")
    secrets = (
        page("how-to/secrets.md").partition("## Handing")[0].replace("replace-secret staff ", "replace-secret staff-2 ")
    )
    both = f"""
```sh
veilmatch verify staff e1042 probe.npy --profile door-3b
veilmatch verify staff-2 e1042 {real_data}/orl/s0012/02.png --profile door-3b --model-dir models
```
"""
    again = (
        "```sh\nveilmatch serve deploy/server &\nveilmatch keyholder deploy/keyholder &\nveilmatch ping --wait 60\n```"
    )
    said = follow(SITE + before + both + after + secrets + STOP + again + STOP, tmp_path)
    assert (said.count("\nmatch"), said.count("are ready"), "threshold was 0.4500" in said) == (2, 2, True)


@pytest.mark.skipif(not shutil.which("curl"), reason="install curl, which the quick start uses")
def test_the_gateways_quick_start(tmp_path):
    said = follow(page("how-to/gateway.md").replace("7463", str(free_ports()[0])), tmp_path)
    assert all(words in said for words in ('{"accepted":true', '{"subjects":["ann"]', "UNAUTHENTICATED"))


def test_a_line_that_fails_is_noticed(tmp_path):
    for line in ("false", "true    # exits with 1"):
        with pytest.raises(AssertionError):
            follow(f"```sh\n{line}\ntrue\n```", tmp_path)


@pytest.mark.parametrize("name", PAGES)
def test_the_generated_reference_is_up_to_date(name):
    assert page(f"reference/{name}") == PAGES[name].write(), "run `make docs`"


def test_the_site_builds(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "page",
    [*sorted(ROOT.glob("*.md")), ROOT / "web/README.md", *sorted(ROOT.glob("docs/**/*.md"))],
    ids=lambda page: page.name,
)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_specification_names_only_files_that_exist():
    named = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs/specification/protocol.md").read_text())
    missing = [
        each for each in named if not any((top / each).exists() for top in (ROOT, ROOT / "src/veilmatch/shared"))
    ]
    assert (len(named) > 15, missing) == (True, [])


def test_no_folder_has_more_than_twenty_source_files():
    written = [path for path in (ROOT / "src").rglob("*.py") if "_pb2" not in path.name]
    assert [folder for folder, files in Counter(path.parent for path in written).items() if files > 20] == []

"""The README and the walk-through, run as a reader would type them, and the links between the pages."""

import os
import re
import shlex
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from PIL import Image

from tests.deployments import free_ports

ROOT = Path(__file__).parents[1]
# The commands as typed, but on free ports and on few people. `make` only looks its target up.
PRELUDE = """set -eu
make() {{ command make --dry-run --directory {root} "$@" >/dev/null; }}
veilmatch() {{
  case $1 in
    init) command veilmatch "$@" --port {0} --keyholder-port {1} ;;
    simulate | audit) command veilmatch "$@" --subjects 20 ;;
    serve | keyholder) exec veilmatch "$@" ;;
    *) command veilmatch "$@" ;;
  esac
}}
"""


def as_script(page):
    """A line that ends in '# exits with N' must do so, and every other line must succeed."""
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        if language == "python":
            yield f"python3 -c {shlex.quote(block)}"
        else:
            yield re.sub(r"(?m)^(.*?) +# exits with (\d)$", r"status=0; \1 || status=$?; test $status = \2", block)


def follow(page, folder, **variables):
    script = PRELUDE.format(*free_ports(), root=shlex.quote(str(ROOT))) + "\n".join(as_script(page)) + "\nwait"
    environment = os.environ | variables | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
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


def test_the_readme(tmp_path):
    said = follow((ROOT / "README.md").read_text(), tmp_path)
    assert all(words in said for words in ("\nmatch\n", "\ne1042\n", "come in", "Linkable with the keys", "Linkable: "))
    assert "Simulated deployment" in (tmp_path / "report/report.html").read_text()


def test_the_walkthrough(tmp_path, real_data, dlib_models):
    """With dlib's model for SFace, which no test may fetch."""
    for person in range(1, 26):
        (tmp_path / f"photos/{person}").mkdir(parents=True)
        (tmp_path / f"photos/{person}/1.png").symlink_to(real_data / f"orl/s{person:04}/01.png")
    for name, photo in (("ann", "s0030/01"), ("ann-again", "s0030/02"), ("stranger", "s0038/01")):
        Image.open(real_data / f"orl/{photo}.png").save(tmp_path / f"{name}.jpg")
    page = (ROOT / "docs/walkthrough.md").read_text().replace("sface", "dlib")
    said = follow(page, tmp_path, VEILMATCH_MODEL_DIR=str(dlib_models))
    assert all(words in said for words in ("genuine: match", "another nonce", "lacks the right", "Compacted"))


def test_a_line_that_fails_is_noticed(tmp_path):
    for line in ("false", "true    # exits with 1"):
        with pytest.raises(AssertionError):
            follow(f"```sh\n{line}\ntrue\n```", tmp_path)


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_no_folder_has_more_than_twenty_source_files():
    written = [path for path in (ROOT / "src").rglob("*.py") if "_pb2" not in path.name]
    assert [folder for folder, files in Counter(path.parent for path in written).items() if files > 20] == []

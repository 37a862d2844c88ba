"""Follows the commands of a page of the manual in this process, which is far quicker than in a shell."""

import re
import shlex
import shutil
from pathlib import Path
from unittest import mock

from typer.testing import CliRunner

from veilmatch.cli.app import app
from veilmatch.cli.operating import keys, setting_up

DOCS = Path(__file__).parents[1] / "docs"


def commands_of(page, heading):
    """Returns the words of each command under a heading."""
    section = re.search(rf"(?ms)^## {heading}$(.*?)(?=^## |\Z)", (DOCS / page).read_text())[1]
    blocks = re.findall(r"(?ms)^ *```sh\n(.*?)^ *```", section)
    return [shlex.split(line, comments=True) for block in blocks for line in block.splitlines()]


class Reader:
    """Types commands in the working folder. `start(role, folder)` starts or restarts a service.

    Asked for a fingerprint, they give the one that was printed when that file was written. FINGERPRINT in a
    command stands for the last one that was printed.
    """

    def __init__(self, start):
        self.start, self.printed, self.last = start, {}, ""

    def follow(self, commands):
        return "".join(map(self.type, commands))

    def type(self, words):
        if words[0] == "cp":
            shutil.copy(*words[1:])
            return ""
        if words[-1] == "&":
            self.start("server" if words[1] == "serve" else words[1], Path(words[2]))
            return ""
        words = [self.last if each == "FINGERPRINT" else each for each in words[1:]]
        with (
            mock.patch.object(keys, "ask_fingerprint", self.fingerprint),
            mock.patch.object(setting_up, "ask_fingerprint", self.fingerprint),
        ):
            done = CliRunner().invoke(app, words, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        for path, self.last in re.findall(r"Wrote (\S+), which holds no secret. Its fingerprint is (\S+)", done.output):
            self.printed[Path(path).read_bytes()] = self.last
        return done.output

    def fingerprint(self, file):
        return self.printed.get(file.read_bytes(), "")

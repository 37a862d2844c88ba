"""Puts mistakes into a copy of the source, one at a time, and checks that a test fails for each.

    python -m tests.mistakes               # all of them
    python -m tests.mistakes NAME ...      # a few
    python -m tests.mistakes --list

It exits with 1 if a mistake survives, if it no longer applies, or if its test fails without it.
"""

import argparse
import importlib
import os
import pkgutil
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.mistakes import Mistake

ROOT = Path(__file__).resolve().parents[2]
SECONDS_A_RUN = 900
LISTS = [each.name for each in pkgutil.iter_modules([str(Path(__file__).parent)]) if each.name != "__main__"]
MISTAKES = [each for name in LISTS for each in importlib.import_module(f"tests.mistakes.{name}").MISTAKES]


class Copy:
    """The source and the tests in a folder of their own. Files keep their times, so Numba's cache stays good."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        subprocess.run([sys.executable, "-c", "import veilmatch.shared.encryption.kernel"], check=True)
        shutil.copytree(ROOT / "src", folder / "src")
        for name in ("tests", "benchmarks", "docs"):
            shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(ROOT / "pyproject.toml", folder)

    def source(self, mistake: Mistake) -> Path:
        return self._folder / "src/veilmatch" / mistake.source

    def test_of(self, mistake: Mistake) -> str | None:
        """Returns its test's id, or None if that test or the right code is gone."""
        file, words = mistake.test.split(":")
        tests, source = self._folder / "tests" / file, self.source(mistake)
        if not (tests.exists() and source.exists() and mistake.right in source.read_text()):
            return None
        names = re.findall(rf"^def (test_\w*{words}\w*)", tests.read_text(), re.MULTILINE)
        return f"tests/{file}::{names[0]}" if len(names) == 1 else None

    def pytest(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        variables = {"PYTHONPATH": str(self._folder / "src"), "OPENBLAS_NUM_THREADS": "1", "COLUMNS": "400"}
        command = [sys.executable, "-m", "pytest", "-q", "--tb=no", f"--basetemp={self._folder / 'temp'}", *arguments]
        return subprocess.run(
            command, cwd=self._folder, env=os.environ | variables, capture_output=True, text=True, timeout=SECONDS_A_RUN
        )

    def try_out(self, mistake: Mistake, test: str) -> tuple[str, str]:
        """Returns the verdict, and what the test said. Code that cannot even run has caught nothing."""
        right = (source := self.source(mistake)).read_text()
        source.write_text(right.replace(mistake.right, mistake.wrong))
        try:
            done = self.pytest("-x", test)
        finally:
            source.write_text(right)
        if done.returncode == 0:
            return "SURVIVED", test
        failure = re.search(r"^FAILED .*? - (.*)", done.stdout, re.MULTILINE)
        if not failure or re.match("(Name|Type|Attribute|Syntax|Import|UnboundLocal)Error", failure[1]):
            return "BROKEN", (done.stdout + done.stderr).strip()
        return "caught", failure[1][:70]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--list", action="store_true", help="print the names, and try none")
    options, known = parser.parse_args(), {each.name: each for each in MISTAKES}
    if unknown := set(options.names) - set(known):
        parser.error(f"there is no mistake {', '.join(sorted(unknown))}; see --list")
    if options.list:
        print(*known, sep="\n")
        return 0
    chosen, caught = [known[name] for name in options.names] or MISTAKES, 0
    with tempfile.TemporaryDirectory() as folder:
        copy = Copy(Path(folder))
        tests = {each: copy.test_of(each) for each in chosen}
        if (present := sorted(set(filter(None, tests.values())))) and (control := copy.pytest(*present)).returncode:
            print(f"The tests must pass without a mistake:\n{control.stdout}{control.stderr}")
            return 1
        for mistake, test in tests.items():
            verdict, detail = copy.try_out(mistake, test) if test else ("STALE", "its code or its test has changed")
            print(f"{verdict:9}{mistake.name:36}{detail}", flush=True)
            caught += verdict == "caught"
    print(f"The tests caught {caught} of {len(chosen)} mistakes.")
    return int(caught < len(chosen))


if __name__ == "__main__":
    sys.exit(main())

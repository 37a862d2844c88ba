import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from veilmatch import Client

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def node():
    """Runs Node in web/, and returns what it printed."""
    version = re.match(r"v(\d+)", subprocess.getoutput("node --version"))
    if not (shutil.which("npm") and version and int(version[1]) >= 20):
        pytest.skip("install Node 20 or later, with npm, to test the package in web/")
    subprocess.run(["make", "--silent", "--directory", ROOT, "web"], check=True)

    def run(*arguments, given=None):
        done = subprocess.run(
            ["node", *arguments],
            cwd=ROOT / "web",
            input=given,
            capture_output=True,
            text=True,
            timeout=900,
            check=False,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


class Kiosk:
    """As `make kiosk` starts it, with one member from the start."""

    def __init__(self, models, members):
        self.models, self.options = models, ["--model-dir", models, "--threshold", "0.5", "--members", members]
        self.start(0)

    def start(self, port):
        ports = ["--port", str(port), "--console-port", "0"]
        command = [sys.executable, ROOT / "examples/kiosk/serve.py", *ports, *self.options]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        profile, self.url, self.console, self.key = (self.process.stdout.readline().split()[-1] for _ in range(4))
        self.client = Client.from_profile(profile, model_dir=self.models)
        self.lobby = self.client.collection("lobby")

    def stop(self):
        self.client.close()
        with self.process:
            self.process.terminate()


@pytest.fixture(scope="module")
def kiosk(node, real_data, tmp_path_factory):
    members = tmp_path_factory.mktemp("members")
    (members / "Cy").mkdir()
    shutil.copy(real_data / "orl/s0012/01.png", members / "Cy")
    running = Kiosk(real_data / "models/onnx", members)
    yield running
    running.stop()

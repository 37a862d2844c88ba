import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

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


@pytest.fixture(scope="module")
def chromium():
    return shutil.which("chromium") or pytest.skip("put chromium on the PATH, to test capture and the kiosk")


@pytest.fixture(scope="module")
def kiosk(node, chromium, real_data, tmp_path_factory):
    """As `make kiosk` starts it. `run` starts one of the scripts of web/test against it, and returns its record."""
    folder, models = tmp_path_factory.mktemp("kiosk"), real_data / "models/onnx"
    command = [
        sys.executable,
        ROOT / "examples/kiosk/serve.py",
        "--port",
        "0",
        "--model-dir",
        models,
        "--threshold",
        "0.5",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            profile, url = (server.stdout.readline().split()[-1] for _ in range(2))

            def run(script, **plan):
                plan |= {"chromium": chromium, "url": url, "out": folder / "out.json"}
                (folder / "plan.json").write_text(json.dumps(plan, default=str))
                node(f"build/{script}.js", folder / "plan.json")
                return json.loads((folder / "out.json").read_text())

            yield SimpleNamespace(profile=Path(profile), url=url, models=models, run=run)
        finally:
            server.terminate()

from types import SimpleNamespace

import pytest

from tests.deployments import Running
from veilmatch import Client
from veilmatch.console.app import run_console


@pytest.fixture(scope="package")
def site(tmp_path_factory, real_data):
    """Services with the default settings, the collection 'staff' with a face model, and a console.

    `reception` and `admin` are operators' keys.
    """
    with (
        Running(tmp_path_factory.mktemp("site")) as running,
        Client.from_profile(running.profile, model_dir=real_data / "models/onnx") as client,
        run_console(client, "127.0.0.1:0") as url,
    ):
        yield SimpleNamespace(
            running=running,
            client=client,
            url=url,
            staff=client.create_collection("staff", extractor="onnx", threshold=0.5),
            reception=client.issue_api_key("reception", rights=["enroll", "manage"], collections=["staff"]),
            admin=client.issue_api_key("manager", rights=["query", "enroll", "administer"]),
            photo=lambda person, number=1: real_data / f"orl/s{person:04}/{number:02}.png",
        )

"""A real server and a real key holder, as processes on loopback, in a folder that is removed afterwards."""

import dataclasses
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from veilmatch.client.client import Client
from veilmatch.client.profile import Profile, create_profile
from veilmatch.deployment.provisioning import provision
from veilmatch.server.folder import ServerKeys
from veilmatch.server.storage.store import Store
from veilmatch.server.storage.tables import SERVER
from veilmatch.shared import limits
from veilmatch.shared.errors import ServiceError
from veilmatch.shared.invitation import Invitation
from veilmatch.shared.keys import Key

_ANY_PORT = ("127.0.0.1", 0)
_TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class Deployment:
    folder: Path
    client: Client
    stolen: Store
    """The server's database, as a thief of its whole folder can read it."""


@contextmanager
def throwaway_deployment(secret: Key) -> Iterator[Deployment]:
    """It reveals scores, and all its hashing keys follow from `secret`, so that a run can be repeated."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="veilmatch-")))
        profile = Profile(stack.enter_context(_services(folder, evaluation=True)), secret, _TIMEOUT_SECONDS)
        client = stack.enter_context(
            Client(profile, lambda owner: secret.derive("id", owner).secret[: limits.ID_BYTES])
        )
        database = stack.enter_context(closing(SERVER.open(SERVER.file(folder / "server"))))
        yield Deployment(folder, client, Store(database, Key(ServerKeys.load(folder / "server").sealing_key)))


@contextmanager
def running_deployment(folder: Path) -> Iterator[Path]:
    """Starts one in `folder` with the settings of real use, and yields its administrator's profile."""
    with _services(folder, evaluation=False) as invitation:
        create_profile(folder / "client", invitation)
        yield folder / "client"


@contextmanager
def _services(folder: Path, *, evaluation: bool) -> Iterator[Invitation]:
    invitation = provision(folder, _ANY_PORT, _ANY_PORT, evaluation=evaluation)
    with (
        ServiceProcess("serve", folder / "server") as server,
        ServiceProcess("keyholder", folder / "keyholder") as keyholder,
    ):
        yield dataclasses.replace(
            invitation,
            server=dataclasses.replace(invitation.server, address=server.wait_for_address()),
            keyholder=dataclasses.replace(invitation.keyholder, address=keyholder.wait_for_address()),
        )


class ServiceProcess:
    """`veilmatch serve`, `keyholder`, `gateway` or `pack`. It ends with its standard input, so outlives no parent."""

    def __init__(self, command: str, folder: Path, *options: str, **variables: str) -> None:
        # A real deployment's settings, such as its database, must not reach this one.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("VEILMATCH_")}
        self.log = folder.with_suffix(".log")
        as_client = ["--profile"] * (command in ("gateway", "pack"))
        arguments = [command, *as_client, str(folder), *options, "--until-input-ends"]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "veilmatch", *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=environment | variables,
                start_new_session=True,
            )

    def wait_for_address(self) -> str:
        ready = self.process.stdout.readline() if self.process.stdout else ""
        if not ready:
            raise ServiceError(f"a service did not start: {self.log.read_text(errors='replace').strip()[-500:]}")
        return ready.split()[-1]

    def __enter__(self) -> "ServiceProcess":
        return self

    def __exit__(self, *exception: object) -> None:
        with self.process:
            pass  # Leaving closes the pipes and waits.

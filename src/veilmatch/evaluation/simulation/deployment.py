"""A real server and a real key holder, as processes on loopback. Instruments, tests and benchmarks all start these."""

import dataclasses
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import tomlkit

from veilmatch.client.client import Client
from veilmatch.client.profile import ClientSettings, Profile, create_profile
from veilmatch.deployment.provisioning import provision
from veilmatch.shared import limits
from veilmatch.shared.errors import ServiceError
from veilmatch.shared.keys import Key

ROLES = ("server", "keyholder")
TIMEOUT_SECONDS = 120


class Deployment:
    """The services whose folders are in `folder`, beside their administrator's profile. They run in a `with` block."""

    def __init__(self, folder: Path, **variables: str) -> None:
        self.folder, self.profile, self._variables = folder, folder / "client", variables
        self.services: dict[str, ServiceProcess] = {}

    def set_up(
        self,
        *,
        unlimited: bool = False,
        reveal_scores: bool = False,
        ports: tuple[int, int] = (0, 0),
        database: str = "",
        keyholder_database: str = "",
    ) -> Self:
        """Makes the folders, with the default settings unless asked otherwise.

        With `unlimited` or `reveal_scores`, no number of attempts or failures reaches a limit.
        """
        server, keyholder = (("127.0.0.1", port) for port in ports)
        databases, lifted = {"database": database, "keyholder_database": keyholder_database}, unlimited or reveal_scores
        create_profile(self.profile, provision(self.folder, server, keyholder, evaluation=lifted, **databases))
        for role in ROLES:
            self._set(role, "reveal_scores", reveal_scores)
        return self

    def start(self, *roles: str, **variables: str) -> None:
        for role in roles:
            command = "serve" if role == "server" else role
            self.services[role] = ServiceProcess(command, self.folder / role, **self._variables | variables)
        for role in roles:
            address = self.services[role].wait_for_address()
            if self.address(role).endswith(":0"):  # The port that the system chose is kept, for a restart too.
                self._set(role, "listen", address)
                self._set("client", role, address)

    def start_gateway(self, admin: Client) -> str:
        """Starts one as a third process, with a profile of its own, and returns its address."""
        admin.issue_credential("gateway", self.folder / "gateway", rights=["gateway"], all_collections=True)
        self.services["gateway"] = ServiceProcess("gateway", self.folder / "gateway", "--listen", "127.0.0.1:0")
        return self.services["gateway"].wait_for_address()

    def address(self, role: str) -> str:
        return str(tomlkit.parse((self.profile / f"{ClientSettings.role}.toml").read_text())[role])

    def connect(self, secret: Key | None = None) -> Client:
        """Returns a patient client. All of its hashing keys follow from `secret`, so that a run can be repeated."""
        profile = dataclasses.replace(Profile.load(self.profile), timeout=TIMEOUT_SECONDS)
        if not secret:
            return Client(profile)
        profile = dataclasses.replace(profile, secret=secret)
        return Client(profile, lambda owner: secret.derive("id", owner).secret[: limits.ID_BYTES])

    def _set(self, role: str, setting: str, value: str | bool) -> None:
        path = self.folder / role / f"{role}.toml"
        settings = tomlkit.parse(path.read_text())
        settings[setting] = value
        path.write_text(tomlkit.dumps(settings))

    def __enter__(self) -> Self:
        try:
            self.start(*ROLES)
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        while self.services:
            self.services.popitem()[1].__exit__()


@contextmanager
def temporary_deployment(*, reveal_scores: bool = False) -> Iterator[Deployment]:
    """Runs one that limits no attempts, in a folder that is removed afterwards."""
    with (
        tempfile.TemporaryDirectory(prefix="veilmatch-") as folder,
        Deployment(Path(folder)).set_up(unlimited=True, reveal_scores=reveal_scores) as deployment,
    ):
        yield deployment


@contextmanager
def running_deployment(folder: Path) -> Iterator[Path]:
    """Runs one in `folder` with the settings of real use, and yields its administrator's profile."""
    with Deployment(folder).set_up() as deployment:
        yield deployment.profile


class ServiceProcess:
    """A process of `veilmatch serve`, `keyholder`, `gateway` or `pack`.

    It ends with its standard input, so it never outlives its parent.
    """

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

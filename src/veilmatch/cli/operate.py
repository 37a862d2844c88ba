"""`init`, `serve`, `keyholder`, `ping`, `backup` and `restore`."""

import os
import signal
import sys
import threading
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from veilmatch.cli import options, output
from veilmatch.cli.answers import Answer, answering

if TYPE_CHECKING:
    from veilmatch import Client

commands = options.command_group()

_UntilInputEnds = Annotated[bool, typer.Option("--until-input-ends", hidden=True)]


@commands.command(epilog=options.example("init deploy"))
@answering
def init(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write the three folders.")],
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="P", help="The server's port.")] = 7461,
    keyholder_port: Annotated[int, typer.Option(min=1, max=65535, metavar="P", help="The key holder's port.")] = 7462,
    host: Annotated[
        str, typer.Option(metavar="NAME", help="The name or address that clients reach the server by.")
    ] = "127.0.0.1",
    keyholder_host: Annotated[str, typer.Option(metavar="NAME", help="The same for the key holder.")] = "127.0.0.1",
    database: Annotated[
        str,
        typer.Option(
            metavar="URL", envvar="VEILMATCH_SERVER_DATABASE", help="An empty PostgreSQL database, in place of SQLite."
        ),
    ] = "",
) -> Answer:
    """Make keys, certificates and a credential for a new deployment.

    Writes DIR/server, DIR/keyholder and DIR/client, each with only what that role may hold.
    """
    from veilmatch.client.profile import create_profile
    from veilmatch.deployment.provisioning import provision

    create_profile(
        directory / "client", provision(directory, (host, port), (keyholder_host, keyholder_port), database=database)
    )
    folders = {role: str(directory / role) for role in ("server", "keyholder", "client")}
    return Answer(
        folders,
        f"Wrote three folders under {directory}. In real use, move each to a machine of its own. Next:",
        f"  veilmatch serve {folders['server']}",
        f"  veilmatch keyholder {folders['keyholder']}",
        f"  export {options.PROFILE_VARIABLE}={folders['client']}",
    )


@commands.command(epilog=options.example("serve deploy/server"))
def serve(folder: options.RoleFolder, until_input_ends: _UntilInputEnds = False) -> None:
    """Run the server, which stores and compares protected templates."""
    from veilmatch.server.serving import run_server

    _run("server", run_server(folder, options.passphrase_of(folder)), until_input_ends)


@commands.command(epilog=options.example("keyholder deploy/keyholder"))
def keyholder(folder: options.RoleFolder, until_input_ends: _UntilInputEnds = False) -> None:
    """Run the key holder, which decrypts results and decides."""
    from veilmatch.keyholder.serving import run_keyholder

    _run("key holder", run_keyholder(folder, options.passphrase_of(folder)), until_input_ends)


@commands.command(epilog=options.example("ping --wait 30"))
@answering
def ping(
    client: "Client",
    wait: Annotated[float, typer.Option(min=0, metavar="SECONDS", help="Give the services this long to start.")] = 0,
) -> Answer:
    """Check that both services answer, and know this profile.

    Exits with 0 if so and 3 if not.
    """
    client.ping(wait=wait)
    return Answer({"ready": True}, "The server and the key holder are ready.")


@commands.command(epilog=options.example("backup deploy/server server-monday.db"))
@answering
def backup(
    folder: options.RoleFolder, file: Annotated[Path, typer.Argument(metavar="FILE", help="A new file.")]
) -> Answer:
    """Copy a service's database while it runs. Back up its keys.json apart from this."""
    from veilmatch.deployment import backups

    backups.back_up(folder, file)
    return Answer({"backup": str(file)}, f"Wrote {file}.")


@commands.command(epilog=options.example("restore deploy/server server-monday.db --yes"))
@answering
def restore(
    folder: options.RoleFolder,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file that `backup` wrote.")],
    yes: options.Yes = False,
) -> Answer:
    """Put a backup of a service's database back.

    It replaces all that the database holds, credentials apart.
    """
    from veilmatch.deployment import backups

    question = "Everything since the backup will be undone, revocations of subjects too. Restore it?"
    output.confirm(yes, question, "nothing was restored; pass --yes to undo everything since the backup")
    backups.restore(folder, file, options.passphrase_of(folder))
    done = f"Restored {file}. Revoke again whoever was revoked since; the audit log has their pseudonyms."
    return Answer({"restored": str(file)}, done)


def _run(role: str, service: AbstractContextManager[str], until_input_ends: bool) -> None:
    from veilmatch.service.logs import log_to_standard_error

    log_to_standard_error()
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    if until_input_ends:
        threading.Thread(target=_stop_at_end_of_input, args=(stop,), daemon=True).start()
    with service as address:
        print(f"The {role} is listening on {address}", flush=True)
        while not stop.wait(0.2):  # A signal that reaches one of gRPC's threads does not end a wait.
            pass


def _stop_at_end_of_input(stop: threading.Event) -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    stop.set()

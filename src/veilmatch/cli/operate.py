"""`init`, `serve`, `keyholder`, `gateway`, `pack`, `ping`, `upgrade`, `backup` and `restore`."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from veilmatch.cli import options, output, photos, progress_bars
from veilmatch.cli.answers import Answer, answering
from veilmatch.shared.errors import InvalidInputError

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
    keyholder_database: Annotated[
        str, typer.Option(metavar="URL", envvar="VEILMATCH_KEYHOLDER_DATABASE", help="Another, for the key holder.")
    ] = "",
) -> Answer:
    """Make keys, certificates and a credential for a new deployment.

    Writes DIR/server, DIR/keyholder and DIR/client, each with only what that role may hold.
    """
    from veilmatch.client.profile import create_profile
    from veilmatch.deployment.provisioning import provision

    create_profile(
        directory / "client",
        provision(
            directory,
            (host, port),
            (keyholder_host, keyholder_port),
            database=database,
            keyholder_database=keyholder_database,
        ),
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
    with _loading():
        from veilmatch.server.serving import run_server

    _run("The server is listening on {}", run_server(folder, options.passphrase_of(folder)), until_input_ends)


@commands.command(epilog=options.example("keyholder deploy/keyholder"))
def keyholder(folder: options.RoleFolder, until_input_ends: _UntilInputEnds = False) -> None:
    """Run the key holder, which decrypts results and decides."""
    with _loading():
        from veilmatch.keyholder.serving import run_keyholder

    _run("The key holder is listening on {}", run_keyholder(folder, options.passphrase_of(folder)), until_input_ends)


@commands.command(
    epilog=options.example(
        "gateway --profile deploy/client", "gateway --profile gateway --origin https://kiosk.example.com"
    )
)
@photos.of_a_gateway
def gateway(
    profile: options.Profile = None,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Any address but a loopback one needs TLS.")
    ] = "127.0.0.1:7463",
    certificate: Annotated[
        Path | None,
        typer.Option(metavar="FILE", exists=True, dir_okay=False, help="The TLS certificate, with any chain, in PEM."),
    ] = None,
    private_key: Annotated[
        Path | None, typer.Option(metavar="FILE", exists=True, dir_okay=False, help="Its key, in plain PEM.")
    ] = None,
    origin: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="Let pages of this origin call it. Repeat for several.")
    ] = None,
    decision_log: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Record, by name, who was let in and who was not.")
    ] = None,
    until_input_ends: _UntilInputEnds = False,
) -> None:
    """Serve HTTP to devices that hold an API key."""
    try:
        from veilmatch.gateway.serving import run_gateway
    except ModuleNotFoundError as error:
        raise InvalidInputError(
            f"the gateway needs the module {error.name}; run: pip install 'veilmatch[gateway]'"
        ) from None

    with options.connect(profile) as client:
        serving = run_gateway(
            client,
            listen,
            certificate=certificate,
            private_key=private_key,
            origins=origin or (),
            decisions=decision_log,
        )
        _run("The gateway is listening on {}", serving, until_input_ends)


@commands.command(epilog=options.example("pack --profile deploy/client"))
def pack(profile: options.Profile = None, until_input_ends: _UntilInputEnds = False) -> None:
    """Pack newcomers as they enrol, and erase leavers.

    It runs until it is stopped, and needs the right `pack`. A gateway does the same by itself.
    """
    from veilmatch.client.upkeep.maintenance import packing_plans
    from veilmatch.client.upkeep.packer import packing

    with options.connect(profile) as client:
        packing_plans(client._session)  # So that a wrong address or a missing right ends the command.
        _run("Packing newcomers as they enrol. Stop it with Ctrl+C.", packing(client._session), until_input_ends)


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


@commands.command(epilog=options.example("upgrade --profile deploy/client"))
@answering
def upgrade(client: "Client") -> Answer:
    """Bring what an earlier release stored up to date.

    Run it once both services run this release, and again after restoring an earlier release's backup. Nobody enrols
    again. If it is interrupted, run it again.
    """
    from veilmatch.client.upkeep.maintenance import has_old_keys

    needed = has_old_keys(client._session)
    with progress_bars.progress_bar("Upgrading") as progress:
        findings = client.upgrade(progress=progress)
    summary = (
        "Moved all that is encrypted to a new key. Back up the key holder and the server now. Once you need no earlier "
        "backup, run `veilmatch keys destroy`: clients may have been able to read the old key."
        if needed
        else "Nothing had to be moved. If an earlier release's key still exists, see `veilmatch keys destroy`."
    )
    return Answer({"upgraded": needed, "findings": findings}, *map(_advice, findings), summary)


def _where(named: dict[str, str | None]) -> str:
    return ", ".join(f"{key} {named[key]}" for key in ("collection", "group", "subject") if named[key])


def _advice(finding: dict[str, str | None]) -> str:
    from veilmatch.client.upkeep.upgrading import NEGATIVE_THRESHOLD

    where = _where(finding)
    if finding["fault"] == NEGATIVE_THRESHOLD:
        command = f"veilmatch {'group' if finding['group'] else 'collection'} update"
        return f"{where}: a threshold is below 0, and queries that need it are refused. Set another with `{command}`."
    cure = "Enrol them again with --replace."
    if finding["group"]:
        cure = "Remove them and add them again." if finding["subject"] else "Make the group again with --replace."
    return f"{where}: a template is {finding['fault']}, so it is set aside and matches nobody. {cure}"


@commands.command(epilog=options.example("backup deploy/server server-monday.db"))
@answering
def backup(
    folder: options.RoleFolder,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A new file.")],
    without_keys: Annotated[
        bool, typer.Option("--without-keys", help="Save the database alone, for less trusted storage.")
    ] = False,
) -> Answer:
    """Save all that a role needs into one file, while it runs.

    That is its database, settings, certificate and keys. Those files are encrypted under a passphrase, which is asked
    for, or read from VEILMATCH_BACKUP_PASSPHRASE.
    """
    from veilmatch.deployment import backups

    backups.back_up(folder, file, with_files=not without_keys, ask=partial(_ask_passphrase, file, new=True))
    holds = (
        "has no keys, so keep a full backup too"
        if without_keys
        else "cannot be restored without its passphrase, so keep that safe, and in another place"
    )
    return Answer({"backup": str(file), "with_keys": not without_keys}, f"Wrote {file}. It {holds}.")


@commands.command(epilog=options.example("restore deploy/server server-monday.db --yes"))
@answering
def restore(
    folder: options.RoleFolder,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file that `backup` wrote.")],
    yes: options.Yes = False,
    bring_back: Annotated[
        bool, typer.Option("--bring-back", help="Also bring back people, faces and thresholds that have gone since.")
    ] = False,
    profile: options.Profile = None,
) -> Answer:
    """Put a backup back, into its folder or a new one.

    It adds the files that the folder lacks, and replaces a server's database after keeping a copy of it. Whoever was
    revoked or replaced since stays out, and is named. If that database is gone, it needs a profile, to ask the key
    holder who they are. The backup's passphrase is asked for, or read from VEILMATCH_BACKUP_PASSPHRASE.
    """
    from veilmatch.client.profile import Profile
    from veilmatch.deployment import backups

    question = "Enrolments since the backup will be undone. Restore it?"
    output.confirm(yes, question, "nothing was restored; pass --yes to undo the enrolments since the backup")

    def load_profile() -> Profile | None:
        path = profile and profile.expanduser()
        return Profile.load(path, options.passphrase_of(path)) if path and (path / "client.toml").exists() else None

    passphrase, ask = options.passphrase_of(folder), partial(_ask_passphrase, file, new=False)
    done = backups.restore(folder, file, passphrase, load_profile, bring_back=bring_back, ask=ask)
    lines = [f"Restored {file}."] + [f"Put back {', '.join(done.files)}."] * bool(done.files)
    if done.copy:
        lines.append(f"What it replaced is kept in {done.copy}; delete that once all is well.")
    if done.dropped:
        lines.append("Left out, as they were revoked, removed or replaced since the backup:")
        lines += [f"  {_where(each)}" for each in done.dropped]
        lines.append("Compact their collections to erase them, and enrol again whoever had been given a new face.")
    lines += [f"Kept the stricter thresholds of {_where(each)}." for each in done.stricter]
    if done.lost and bring_back and done.role == "server":
        lines.append("Whoever was revoked, forgotten or replaced since the backup is back, and so are its thresholds.")
    if done.lost:
        lines.append("The database was gone, so revoke again any credential that was revoked since the backup.")
    elif done.role == "keyholder":
        lines.append("The key holder's own database still exists, and is newer, so it was kept.")
    if done.needs_upgrade:
        lines.append("The backup is of an earlier release. To use it with this one, run `veilmatch upgrade`.")
    fields = {
        "restored": str(file),
        "files": done.files,
        "copy": done.copy and str(done.copy),
        "left_out": None
        if done.role == "client" or (done.lost and (bring_back or done.role != "server"))
        else len(done.dropped),
        "dropped": done.dropped,
        "stricter": done.stricter,
        "needs_upgrade": done.needs_upgrade,
    }
    return Answer(fields, *lines)


def _ask_passphrase(backup: Path, *, new: bool) -> str:
    if not sys.stdin.isatty():
        return ""
    return str(typer.prompt(f"Passphrase of {backup}", hide_input=True, confirmation_prompt=new, err=True))


@contextmanager
def _loading() -> Iterator[None]:
    """Modules last as long as the process, so searching them for garbage would only delay its start and its answers."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _run(ready: str, service: AbstractContextManager[object], until_input_ends: bool) -> None:
    from veilmatch.service.logs import log_to_standard_error

    log_to_standard_error()
    bytes(8 << 20)  # Once glibc has freed this much, it reuses the memory of a ciphertext and does not map it anew.
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    if until_input_ends:
        threading.Thread(target=_stop_at_end_of_input, args=(stop,), daemon=True).start()
    with service as address:
        print(ready.format(address), flush=True)
        while not stop.wait(0.2):  # A signal that reaches one of gRPC's threads does not end a wait.
            pass


def _stop_at_end_of_input(stop: threading.Event) -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    stop.set()

"""`init`, and `setup keyholder|server|admin`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from veilmatch.cli import options
from veilmatch.cli.answers import Answer, answering
from veilmatch.cli.operating.keys import Fingerprint, announced, ask_fingerprint

if TYPE_CHECKING:
    pass

commands = options.command_group()
by_role = options.command_group(
    "Make one folder of a new deployment, on its own machine.\n\n"
    "The key holder's comes first, then the server's, and then the administrator's. Only public files are exchanged.",
    "setup keyholder keyholder --host keys.example.com",
)

_NewFolder = Annotated[Path, typer.Argument(metavar="DIR", help="A new folder.")]
_Host = Annotated[str, typer.Option(metavar="NAME", help="The name or address that clients reach the service by.")]
_Port = Annotated[int, typer.Option(min=1, max=65535, metavar="P", help="The port that the service listens on.")]
_FromKeyHolder = Annotated[Path, typer.Argument(metavar="KEYHOLDER_FILE", help="The key holder's announcement.")]
_DATABASE = "An empty PostgreSQL database, in place of SQLite."


@commands.command(epilog=options.example("init deploy"))
@answering
def init(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write the three folders.")],
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="P", help="The server's port.")] = 7461,
    keyholder_port: Annotated[int, typer.Option(min=1, max=65535, metavar="P", help="The key holder's port.")] = 7462,
    host: Annotated[
        str, typer.Option(metavar="NAME", help="The name or address that clients reach the server by.")
    ] = "127.0.0.1",
    keyholder_host: Annotated[
        str, typer.Option(metavar="NAME", help="The name or address that clients reach the key holder by.")
    ] = "127.0.0.1",
    database: Annotated[
        str,
        typer.Option(metavar="URL", envvar="VEILMATCH_SERVER_DATABASE", help=_DATABASE),
    ] = "",
    keyholder_database: Annotated[
        str,
        typer.Option(
            metavar="URL",
            envvar="VEILMATCH_KEYHOLDER_DATABASE",
            help="An empty PostgreSQL database for the key holder alone.",
        ),
    ] = "",
) -> Answer:
    """Make a whole deployment, to try it on one machine.

    Writes DIR/server, DIR/keyholder and DIR/client. Whoever has all three can read every template, so for real use
    have each administrator run `setup`.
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
        f"Wrote three folders under {directory}. They are for trying it: for real use, see `veilmatch setup`. Next:",
        f"  veilmatch serve {folders['server']}",
        f"  veilmatch keyholder {folders['keyholder']}",
        f"  export {options.PROFILE_VARIABLE}={folders['client']}",
    )


@by_role.command(epilog=options.example("setup keyholder keyholder --host keys.example.com"))
@answering
def keyholder(
    folder: _NewFolder,
    host: _Host,
    port: _Port = 7462,
    database: Annotated[str, typer.Option(metavar="URL", envvar="VEILMATCH_KEYHOLDER_DATABASE", help=_DATABASE)] = "",
) -> Answer:
    """Step 1: make the key holder's folder."""
    from veilmatch.deployment import announcements, provisioning

    provisioning.set_up_keyholder(provisioning.Place(folder, host, port, database))
    return announced(
        folder,
        announcements.announce(folder, None),
        "Send that file to whoever sets up the server, and to the administrator. When you have their files:",
        f"  veilmatch keys trust {folder} FILE    for the server's, and then for the administrator's",
        f"  veilmatch keyholder {folder}",
    )


@by_role.command(epilog=options.example("setup server server keyholder.json --host vm.example.com"))
@answering
def server(
    folder: _NewFolder,
    keyholder_file: _FromKeyHolder,
    host: _Host,
    fingerprint: Fingerprint = "",
    port: _Port = 7461,
    database: Annotated[str, typer.Option(metavar="URL", envvar="VEILMATCH_SERVER_DATABASE", help=_DATABASE)] = "",
) -> Answer:
    """Step 2: make the server's folder."""
    from veilmatch.deployment import announcements, provisioning

    theirs = announcements.Announcement.open(keyholder_file, "keyholder")
    theirs.check(keyholder_file, fingerprint, ask_fingerprint)
    provisioning.set_up_server(provisioning.Place(folder, host, port, database), theirs)
    return announced(
        folder,
        announcements.announce(folder, None),
        "Send that file to whoever runs the key holder, and to the administrator. When you have the administrator's:",
        f"  veilmatch keys trust {folder} FILE",
        f"  veilmatch serve {folder}",
    )


@by_role.command(epilog=options.example("setup admin admin server.json keyholder.json"))
@answering
def admin(
    folder: _NewFolder,
    server_file: Annotated[Path, typer.Argument(metavar="SERVER_FILE", help="The server's announcement.")],
    keyholder_file: _FromKeyHolder,
    server_fingerprint: Fingerprint = "",
    keyholder_fingerprint: Fingerprint = "",
    secrets_from: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Take the place of this administrator's profile, and keep its collections."),
    ] = None,
) -> Answer:
    """Step 3: make the administrator's profile.

    It should be held by someone who runs neither service.
    """
    from veilmatch.client.profile import Profile
    from veilmatch.deployment import announcements, provisioning

    of_server = announcements.Announcement.open(server_file, "server")
    of_keyholder = announcements.Announcement.open(keyholder_file, "keyholder")
    of_server.check(server_file, server_fingerprint, ask_fingerprint, option="--server-fingerprint")
    of_keyholder.check(keyholder_file, keyholder_fingerprint, ask_fingerprint, option="--keyholder-fingerprint")
    old = Profile.load(secrets_from, options.passphrase_of(secrets_from)) if secrets_from else None
    provisioning.set_up_administrator(folder, of_server, of_keyholder, old)
    return announced(
        folder,
        announcements.announce(folder, None),
        "Send that file to whoever runs each service. Back this folder up: no collection opens without it. Then:",
        f"  export {options.PROFILE_VARIABLE}={folder}",
        "  veilmatch ping",
    )

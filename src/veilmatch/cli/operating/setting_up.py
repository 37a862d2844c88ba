"""`init`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from veilmatch.cli import options
from veilmatch.cli.answers import Answer, answering

if TYPE_CHECKING:
    pass

commands = options.command_group()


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

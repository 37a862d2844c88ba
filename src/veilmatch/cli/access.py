"""`access issue|list|revoke|reinstate`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from veilmatch.cli import options, output
from veilmatch.cli.answers import Answer, answering
from veilmatch.shared.errors import InvalidInputError

if TYPE_CHECKING:
    from veilmatch import Client, Credential

commands = options.command_group(
    "Issue, list and revoke credentials.", "access issue door-3 --right verify --collection staff --out door-3"
)

_Name = Annotated[str, typer.Argument(metavar="CREDENTIAL", help="The credential's name, such as the device's.")]


@commands.command(
    epilog=options.example(
        "access issue door-3 --right verify --collection staff --out door-3",
        "access issue door-4 --right verify --collection staff --api-key",
    )
)
@answering
def issue(
    client: "Client",
    name: _Name,
    right: Annotated[
        list[str],
        typer.Option(
            metavar="NAME", help="verify, query (which may also search), enroll or administer. Repeat for several."
        ),
    ],
    collection: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Repeat for several.  [default: all]")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="A new folder, for the device's profile.")] = None,
    api_key: Annotated[
        bool, typer.Option("--api-key", help="Print a key for the gateway, and write no profile.")
    ] = False,
) -> Answer:
    """Make a credential, as a client profile or an API key."""
    if api_key == (out is not None):
        raise InvalidInputError("give either --out DIR for a profile, or --api-key for a device that calls a gateway")
    rights = [each.strip().lower() for given in right for each in given.split(",")]
    if out is None:
        from veilmatch.shared.access import check_credential

        key = client.issue_api_key(name, rights=rights, collections=collection or ())
        credential = check_credential(name, rights, collection or ())
        output.notice(f"{_describe(credential)}. Its API key is shown this once:")
        return Answer(asdict(credential) | {"api_key": key}, key)
    credential = client.issue_credential(name, out, rights=rights, collections=collection or ())
    done = f"Wrote its profile to {out}. It holds secrets: move it to the device, and keep no copy."
    return Answer(asdict(credential) | {"profile": str(out)}, _describe(credential), done)


@commands.command("list", epilog=options.example("access list"))
@answering
def list_credentials(client: "Client") -> Answer:
    """List the credentials."""
    found = client.credentials()
    return Answer({"credentials": list(map(asdict, found))}, *map(_describe, found))


@commands.command(epilog=options.example("access revoke door-3"))
@answering
def revoke(client: "Client", name: _Name) -> Answer:
    """Make a credential useless at once."""
    client.revoke_credential(name)
    return Answer({"revoked": name}, f"Revoked '{name}'.")


@commands.command(epilog=options.example("access reinstate deploy/keyholder door-3"))
@answering
def reinstate(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The key holder's folder.")], credential: _Name
) -> Answer:
    """Have the key holder forget a credential's failed attempts."""
    from veilmatch.keyholder import serving

    serving.reinstate(folder, credential)
    return Answer({"credential": credential}, f"Reinstated '{credential}': the key holder holds no failure against it.")


def _describe(credential: "Credential") -> str:
    where = ", ".join(credential.collections) or "all collections"
    state = "revoked" if credential.revoked else f"may {', '.join(credential.rights)} in {where}"
    left = f" (half revoked: the {credential.unfinished_at} still accepts it, so revoke it again)"
    return f"{credential.name}: {state}{left if credential.unfinished_at else ''}"

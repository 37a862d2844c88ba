"""`access issue|list|revoke|lift|reinstate`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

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
        "access issue door-4 --right verify --collection staff --api-key --until 2031-03-31",
        "access issue lab-door --right query --collection staff --group lab --api-key",
        "access issue gateway --right gateway --collection staff --out gateway",
        "access issue deputy --right administer --all-collections --out deputy",
    )
)
@answering
def issue(
    client: "Client",
    name: _Name,
    right: Annotated[
        list[str],
        typer.Option(
            metavar="NAME",
            help="A right: verify, query (which may also search), enroll, manage, administer, gateway or pack. "
            "Repeat for several.",
        ),
    ],
    collection: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A collection that the credential works on. Repeat for several."),
    ] = None,
    group: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Admit only this group's members. Repeat for several.")
    ] = None,
    all_collections: Annotated[
        bool,
        typer.Option(
            "--all-collections", help="Cover all collections. A profile then holds the whole deployment's secret."
        ),
    ] = False,
    until: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="When the credential expires, such as 2031-03-31 or '2031-03-31 18:00 +02:00'."
        ),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="A new folder, for the device's profile.")] = None,
    api_key: Annotated[
        bool, typer.Option("--api-key", help="Print a key for the gateway, and write no profile.")
    ] = False,
) -> Answer:
    """Make a credential, as a client profile or an API key."""
    from veilmatch.cli.times import read_until
    from veilmatch.shared.access import check_credential

    if api_key == (out is not None):
        raise InvalidInputError("give either --out DIR for a profile, or --api-key for a device that calls a gateway")
    rights = [each.strip().lower() for given in right for each in given.split(",")]
    collections, end = collection or (), None if until is None else read_until(until)
    credential = replace(check_credential(name, rights, collections, end, groups := group or ()), api_key=api_key)
    if out is None:
        if all_collections and collections:
            raise InvalidInputError("give either --collection or --all-collections")
        key = client.issue_api_key(name, rights=rights, collections=collections, until=end, groups=groups)
        if not collections:
            output.notice("Only a gateway whose profile has --all-collections serves a key without --collection.")
        output.notice(f"{_describe(credential)}. Its API key is shown this once:")
        return Answer(_fields(credential) | {"api_key": key}, key)
    client.issue_credential(
        name, out, rights=rights, collections=collections, all_collections=all_collections, until=end, groups=groups
    )
    done = f"Wrote its profile to {out}. It holds secrets: move it to the device, and keep no copy."
    return Answer(_fields(credential) | {"profile": str(out)}, _describe(credential), done)


@commands.command("list", epilog=options.example("access list"))
@answering
def list_credentials(client: "Client") -> Answer:
    """List the credentials.

    It shows when each was last used, its failures, and whether it is being limited.
    """
    found = client.credentials()
    return Answer({"credentials": list(map(_fields, found))}, *(f"{_describe(each)}; {_use(each)}" for each in found))


@commands.command(epilog=options.example("access revoke door-3"))
@answering
def revoke(client: "Client", name: _Name) -> Answer:
    """Make a credential useless at once."""
    client.revoke_credential(name)
    return Answer({"revoked": name}, f"Revoked '{name}'.")


@commands.command(epilog=options.example("access lift door-3"))
@answering
def lift(client: "Client", name: _Name) -> Answer:
    """Give a credential that is being limited its attempts back."""
    client.lift_limits(name)
    return Answer({"lifted": name}, f"Lifted the limits on '{name}': neither service holds an attempt against it.")


@commands.command(epilog=options.example("access reinstate deploy/keyholder door-3"))
@answering
def reinstate(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The key holder's folder.")], credential: _Name
) -> Answer:
    """Have the key holder forget a credential's failed attempts."""
    from veilmatch.keyholder import serving

    serving.reinstate(folder, credential)
    return Answer({"credential": credential}, f"Reinstated '{credential}': the key holder holds no failure against it.")


def _fields(credential: "Credential") -> dict[str, Any]:
    times = {"until": credential.until, "last_used": credential.last_used}
    return asdict(credential) | {key: value and value.isoformat() for key, value in times.items()}


def _use(credential: "Credential") -> str:
    used = f"last used {credential.last_used:%Y-%m-%d %H:%M} UTC" if credential.last_used else "no use is recorded"
    return used + f"; {output.counted(credential.failures, 'failed attempt')} in 24 hours" * bool(credential.failures)


def _describe(credential: "Credential") -> str:
    from veilmatch.shared.access import GATEWAY, ended, written

    rights = ", ".join("be a gateway" if right == GATEWAY else right for right in credential.rights)
    where = ", ".join(credential.collections) or "all collections"
    where += f", for the members of {', '.join(credential.groups)}" * bool(credential.groups)
    until = f", until {written(credential.until)}" if credential.until else ""
    state = "revoked" if credential.revoked else ended(credential) or f"may {rights} in {where}{until}"
    state += f" (limited: too many {', too many '.join(credential.limited)})" if credential.limited else ""
    left = f" (half revoked: the {credential.unfinished_at} still accepts it, so revoke it again)"
    return f"{credential.name}: {state}{left if credential.unfinished_at else ''}"

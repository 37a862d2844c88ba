"""`group create|add|remove|update|show|verify|delete`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from veilmatch.cli import options, output, photos
from veilmatch.cli.answers import Answer, answering
from veilmatch.cli.collections import Threshold, read_people
from veilmatch.cli.subjects import verdict

if TYPE_CHECKING:
    from veilmatch import Client, Group

commands = options.command_group(
    "Verify that someone is a member, without saying which one.", "group plan faces.npz --size 16"
)

_GroupName = Annotated[str, typer.Argument(metavar="GROUP", help="The group's name. It stays in this client.")]


@commands.command(epilog=options.example("group create staff night-shift --from members.csv --calibrate cohort.npz"))
@photos.of_a_collection
@answering
def create(
    client: "Client",
    collection: options.CollectionName,
    name: _GroupName,
    members: Annotated[Path, typer.Option("--from", metavar="DATA", help="The members' photos or embeddings.")],
    calibrate: Annotated[Path, typer.Option(metavar="DATA", help="Other people of the same population.")],
    method: Annotated[str, typer.Option(metavar="NAME", help=f"One of {options.METHODS}.")] = "exact",
    false_positive_rate: options.FalsePositiveRate = 0.05,
    encrypted: Annotated[
        bool, typer.Option("--encrypted/--clear", help="In the clear, the server can link a member's visits.")
    ] = True,
    code_length: options.GroupCodeLength = None,
    surjection: options.Surjection = "types",
    dimension: options.ReducedDimension = None,
    replace: Annotated[bool, typer.Option("--replace", help="Make it again, under a new key, if it exists.")] = False,
) -> Answer:
    """Make a group within a collection. `group plan` helps to choose its method."""
    within = client.collection(collection)
    group = within.create_group(
        name,
        read_people(members, collection=within),
        cohort=read_people(calibrate, collection=within),
        method=method.lower(),
        false_positive_rate=false_positive_rate,
        encrypted=encrypted,
        code_length=code_length,
        surjection=surjection.lower(),
        dimension=dimension,
        replace=replace,
    )
    return Answer(
        _fields(group), f"Created {_describe(group)} It is set to let in {100 * false_positive_rate:g}% of impostors."
    )


@commands.command(epilog=options.example("group add staff night-shift e1042 front.npy"))
@photos.of_a_collection
@answering
def add(
    client: "Client",
    collection: options.CollectionName,
    name: _GroupName,
    member: options.Subject,
    samples: Annotated[list[Path], typer.Argument(metavar="SAMPLE...", help="Their photos, or files of embeddings.")],
) -> Answer:
    """Add someone to an exact group."""
    group = client.collection(collection).group(name)
    group.add(member, *samples)
    return Answer(_fields(group), f"Added {member} to {_describe(group)}")


@commands.command(epilog=options.example("group remove staff night-shift e1042"))
@answering
def remove(client: "Client", collection: options.CollectionName, name: _GroupName, member: options.Subject) -> Answer:
    """Remove someone from an exact group."""
    group = client.collection(collection).group(name)
    group.remove(member)
    return Answer(_fields(group), f"Removed {member} from {_describe(group)}")


@commands.command(
    epilog=options.example("group update staff night-shift --calibrate cohort.npz --false-positive-rate 0.01")
)
@photos.of_a_collection
@answering
def update(
    client: "Client",
    collection: options.CollectionName,
    name: _GroupName,
    threshold: Threshold = None,
    calibrate: Annotated[Path | None, typer.Option(metavar="DATA", help="For an exact group: other people.")] = None,
    false_positive_rate: Annotated[
        float | None, typer.Option(metavar="RATE", help="The share of impostors to let in.  [default: 0.05]")
    ] = None,
) -> Answer:
    """Change a group's threshold."""
    within = client.collection(collection)
    before = (group := within.group(name)).threshold
    cohort = calibrate and read_people(calibrate, collection=within)
    group.update(threshold=threshold, calibrate=cohort, false_positive_rate=false_positive_rate)
    changed = f"Its threshold was {before:.4f}, and is now {group.threshold:.4f}."
    return Answer(_fields(group) | {"previous_threshold": before}, f"Updated {_describe(group)} {changed}")


@commands.command(epilog=options.example("group show staff night-shift"))
@answering
def show(client: "Client", collection: options.CollectionName, name: _GroupName) -> Answer:
    """Show a group's settings and, if it is exact, its members."""
    group = client.collection(collection).group(name)
    members = group.members() if group.method == "exact" else None
    return Answer(_fields(group) | {"members": members}, _describe(group), *(f"  {each}" for each in members or ()))


@commands.command(epilog=options.example("group verify staff night-shift probe.npy"))
@photos.of_a_collection
@answering
def verify(
    client: "Client",
    collection: options.CollectionName,
    name: _GroupName,
    sample: options.Sample,
    nonce: options.Nonce = None,
    decision: options.DecisionFile = None,
) -> Answer:
    """Is this a member? Exits with 0 if so and 1 if not."""
    answer = client.collection(collection).group(name).verify(sample, nonce=options.nonce_bytes(nonce))
    return verdict(answer, decision, "member", "not a member")


@commands.command(epilog=options.example("group delete staff night-shift"))
@answering
def delete(client: "Client", collection: options.CollectionName, name: _GroupName) -> Answer:
    """Delete a group."""
    client.collection(collection).delete_group(name)
    return Answer({"deleted": name}, f"Deleted '{name}'.")


def _fields(group: "Group") -> dict[str, object]:
    return {key: getattr(group, key) for key in ("name", "method", "encrypted", "size", "threshold", "pseudonym")}


def _describe(group: "Group") -> str:
    return (
        f"'{group.name}': {group.method}, {'encrypted' if group.encrypted else 'in the clear'}, "
        f"{output.counted(group.size, 'member')}."
    )

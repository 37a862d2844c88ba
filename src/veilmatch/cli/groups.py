"""`group create|add|remove|update|show|verify|delete`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from veilmatch.cli import options, output, photos
from veilmatch.cli.answers import Answer, answering
from veilmatch.cli.collections import Threshold, read_people
from veilmatch.cli.subjects import verdict
from veilmatch.shared.errors import InvalidInputError

if TYPE_CHECKING:
    from veilmatch import Client, Group

commands = options.command_group(
    "Verify that someone is a member, without saying which one.", "group plan faces.npz --size 16"
)

_GroupName = Annotated[str, typer.Argument(metavar="GROUP", help="The group's name. It stays in this client.")]
_Rate = Annotated[
    float | None,
    typer.Option(metavar="RATE", help="The share of impostors to let in. An aggregate needs it.  [default: 0.001]"),
]


@commands.command(
    epilog=options.example(
        "group create staff night-shift --subject e1042 --subject e1077",
        "group create staff night-shift --subjects-from rota.xlsx",
        "group create staff visitors --from members.csv --calibrate cohort.npz",
    )
)
@photos.of_a_collection
@answering
def create(
    client: "Client",
    collection: options.CollectionName,
    name: _GroupName,
    subject: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A member who is enrolled. Repeat for several.")
    ] = None,
    subjects_from: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A list or table of members who are enrolled.")
    ] = None,
    members: Annotated[
        Path | None, typer.Option("--from", metavar="DATA", help="Photos or embeddings, for the group to store.")
    ] = None,
    calibrate: Annotated[
        Path | None, typer.Option(metavar="DATA", help="With --from: other people of the same population.")
    ] = None,
    method: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"The kind of group: {options.METHODS}.  [default: exact]")
    ] = None,
    false_positive_rate: _Rate = None,
    encrypted: Annotated[
        bool | None,
        typer.Option(
            "--encrypted/--clear",
            help="Whether to encrypt the group. In the clear, the server can link a member's visits."
            "  [default: encrypted]",
        ),
    ] = None,
    code_length: options.GroupCodeLength = None,
    surjection: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="How an aggregate merges its counts into symbols: types, majority, all-1, optimal:K or greedy:K.  "
            "[default: types]",
        ),
    ] = None,
    dimension: options.ReducedDimension = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Make the group again, under a new key, if it exists.")
    ] = False,
    bring_back: Annotated[bool, typer.Option("--bring-back", help="With --from: take those who left, too.")] = False,
    force: Annotated[bool, typer.Option("--force", help="With --from: skip the check of the members.")] = False,
) -> Answer:
    """Make a group within a collection.

    Name members who are enrolled, or nobody, to `add` them later. Such a group stores no template, and its threshold
    follows the collection's.

    With --from and --calibrate, the group stores templates of its own. The options from --method to --dimension are
    for that kind alone, and `group plan` helps to choose them.
    """
    from veilmatch.client.fitting.cohort import DEFAULT_RATE
    from veilmatch.inputs.embeddings import read_subjects

    of_templates = {
        "--from": members,
        "--calibrate": calibrate,
        "--method": method,
        "--false-positive-rate": false_positive_rate,
        "--encrypted" if encrypted else "--clear": encrypted,
        "--code-length": code_length,
        "--surjection": surjection,
        "--dimension": dimension,
    }
    given = ", ".join(option for option, value in of_templates.items() if value is not None)
    if given and (subject or subjects_from):
        raise InvalidInputError(
            f"{'--subject' if subject else '--subjects-from'} makes a group of enrolled people, which stores no "
            f"template and takes its threshold from the collection, so leave out {given}. `collection update "
            "--calibrate DATA --fpir RATE` sets the share of strangers that it lets in"
        )
    if given and not (members and calibrate):
        raise InvalidInputError(
            f"a group that stores templates needs both --from and --calibrate; for a group of enrolled people, leave "
            f"out {given}, and give --subject or --subjects-from"
        )
    within = client.collection(collection)
    if not (members and calibrate):
        names = [*(subject or ()), *(read_subjects(subjects_from) if subjects_from else ())]
        group = within.create_group(name, subjects=names, replace=replace)
        return Answer(_fields(group), f"Created {_describe(group)}", *["`group add` adds a member."] * (not names))
    rate = DEFAULT_RATE if false_positive_rate is None else false_positive_rate
    group = within.create_group(
        name,
        read_people(members, collection=within),
        cohort=read_people(calibrate, collection=within),
        method=method and method.lower(),
        false_positive_rate=false_positive_rate,
        encrypted=encrypted,
        code_length=code_length,
        surjection=surjection and surjection.lower(),
        dimension=dimension,
        replace=replace,
        bring_back=bring_back,
        force=force,
    )
    return Answer(_fields(group), f"Created {_describe(group)} It is set to let in {100 * rate:g}% of impostors.")


@commands.command(epilog=options.example("group add staff night-shift e1042", "group add staff visitors v17 front.npy"))
@photos.of_a_collection
@answering
def add(
    client: "Client",
    collection: options.CollectionName,
    name: _GroupName,
    member: options.Subject,
    samples: Annotated[
        list[Path] | None, typer.Argument(metavar="[SAMPLE...]", help="For an exact group: photos or embeddings.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Take samples that do not match each other.")] = False,
) -> Answer:
    """Add a member to a group.

    For a group of enrolled people, give the name alone. For an exact group, give their samples too.
    """
    group = client.collection(collection).group(name)
    before = group.size
    group.add(member, *samples or (), force=force)
    said = f"{member} is in" if group.size == before else f"Added {member} to"
    return Answer(_fields(group), f"{said} {_describe(group)}")


@commands.command(epilog=options.example("group remove staff night-shift e1042"))
@answering
def remove(client: "Client", collection: options.CollectionName, name: _GroupName, member: options.Subject) -> Answer:
    """Remove a member from a group.

    A member who is enrolled stays enrolled. An aggregate cannot lose a member.
    """
    group = client.collection(collection).group(name)
    group.remove(member)
    return Answer(_fields(group), f"Removed {member} from {_describe(group)}")


@commands.command(
    epilog=options.example("group update staff visitors --calibrate cohort.npz --false-positive-rate 0.01")
)
@photos.of_a_collection
@answering
def update(
    client: "Client",
    collection: options.CollectionName,
    name: _GroupName,
    threshold: Threshold = None,
    calibrate: Annotated[
        Path | None, typer.Option(metavar="DATA", help="Fit an exact group's threshold on these non-members.")
    ] = None,
    false_positive_rate: _Rate = None,
) -> Answer:
    """Change the threshold of a group that stores templates."""
    within = client.collection(collection)
    before = (group := within.group(name)).threshold
    cohort = calibrate and read_people(calibrate, collection=within)
    group.update(threshold=threshold, calibrate=cohort, false_positive_rate=false_positive_rate)
    changed = f"Its threshold was {before:.4f}, and is now {group.threshold:.4f}."
    return Answer(_fields(group) | {"previous_threshold": before}, f"Updated {_describe(group)} {changed}")


@commands.command(epilog=options.example("group show staff night-shift"))
@answering
def show(client: "Client", collection: options.CollectionName, name: _GroupName) -> Answer:
    """Show a group's settings and members.

    An aggregate's members are left out.
    """
    group = client.collection(collection).group(name)
    members = group.members() if group.method in ("enrolled", "exact") else None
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
    """Check that a sample is of a group's member.

    Exits with 0 if so and 1 if not.
    """
    answer = client.collection(collection).group(name).verify(sample, nonce=options.nonce_bytes(nonce))
    return verdict(answer, decision, "member", "not a member")


@commands.command(epilog=options.example("group delete staff night-shift"))
@answering
def delete(client: "Client", collection: options.CollectionName, name: _GroupName) -> Answer:
    """Delete a group."""
    client.collection(collection).delete_group(name)
    return Answer({"deleted": name}, f"Deleted '{name}'.")


def _fields(group: "Group") -> dict[str, object]:
    keys = ("name", "method", "encrypted", "size", "threshold", "pseudonym", "stopped")
    return {key: getattr(group, key) for key in keys}


def _describe(group: "Group") -> str:
    kind = f"{group.method}, {'encrypted' if group.encrypted else 'in the clear'}"
    if group.stopped:
        return f"'{group.name}': {kind}. It held someone who left, and admits nobody until it is made again."
    if group.method == "enrolled":
        kind = f"enrolled people, threshold {group.threshold:.4f}"
    return f"'{group.name}': {kind}, {output.counted(group.size, 'member')}."

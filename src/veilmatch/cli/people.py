"""`revoke`, `forget`, `records`, `pseudonym` and `whois`."""

from typing import TYPE_CHECKING, Annotated

import typer

from veilmatch.cli import options, output, progress_bars
from veilmatch.cli.answers import Answer, answering

if TYPE_CHECKING:
    from veilmatch import Client
    from veilmatch.client.people import Records

commands = options.command_group()


@commands.command(epilog=options.example("revoke staff e1042", "revoke staff --pseudonym $P"))
@answering
def revoke(
    client: "Client",
    name: options.CollectionName,
    subject: options.Subject,
    pseudonym: Annotated[bool, typer.Option("--pseudonym", help="SUBJECT is a pseudonym, as a log has it.")] = False,
) -> Answer:
    """Stop a subject from ever matching.

    They leave every group of enrolled people. `forget` also takes them out of exact groups, and erases what is left.
    """
    collection = client.collection(name)
    collection.revoke(subject, by_pseudonym=pseudonym)
    if collection.groups():
        output.notice(
            "They are now in no group of enrolled people. Groups that store templates are not changed: "
            "`veilmatch forget` takes someone out of those too."
        )
    return Answer({"revoked": subject}, f"Revoked {subject}.")


@commands.command(epilog=options.example("forget staff e1042"))
@answering
def forget(client: "Client", name: options.CollectionName, subject: options.Subject) -> Answer:
    """Erase a person from a collection and its groups.

    It revokes them, takes them out of every group that can change, and compacts the collection. It names the aggregates
    that must be made again without them. If it is interrupted, run it again.
    """
    with progress_bars.progress_bar("Erasing") as progress:
        held = client.collection(name).forget(subject, progress=progress)
    lines = [f"Erased {output.counted(held['templates'], 'template')} of {subject}."] * bool(held["templates"])
    lines += [f"Took them out of the group '{group}'." for group in (*held["enrolled_groups"], *held["exact_groups"])]
    lines += [
        f"The aggregate '{group}' still admits them: make it again without them, with --replace."
        for group in held["aggregates"]
    ]
    nothing = f"Nothing is held under the name {subject!r}: they were erased before, or it is spelled otherwise."
    return Answer(held, *lines or [nothing], *_unlisted(held), _ELSEWHERE)


@commands.command(epilog=options.example("records staff e1042"))
@answering
def records(client: "Client", name: options.CollectionName, subject: options.Subject) -> Answer:
    """Report all that a collection holds on a person."""
    collection = client.collection(name)
    held = collection.records(subject)
    return Answer(
        {**held, "collection": name, "scheme": collection.scheme, "extractor": collection.extractor},
        f"{subject} has {output.counted(held['templates'], 'template')} in '{name}', protected by {collection.scheme}.",
        f"Their pseudonym is {held['pseudonym']}",
        *(f"They are in the group '{group}', which stores no template." for group in held["enrolled_groups"]),
        *(
            f"The exact group '{group}' has a template of them, as {each}"
            for group, each in held["exact_groups"].items()
        ),
        *(
            f"They are mixed into the aggregate '{group}', and listed as {each}"
            for group, each in held["aggregates"].items()
        ),
        *_unlisted(held),
        "No photo and no name is stored. A revoked template stays, encrypted, until a packer or `forget` erases it.",
        _ELSEWHERE,
    )


@commands.command(epilog=options.example("pseudonym staff e1042"))
@answering
def pseudonym(client: "Client", name: options.CollectionName, subject: options.Subject) -> Answer:
    """Print a subject's pseudonym.

    It stands for them in decisions and in the audit log.
    """
    found = client.collection(name).pseudonym(subject)
    return Answer({"subject": subject, "pseudonym": found}, found)


@commands.command(epilog=options.example("whois staff $P"))
@answering
def whois(
    client: "Client",
    name: options.CollectionName,
    pseudonym: Annotated[str, typer.Argument(metavar="PSEUDONYM", help="In hex, from a log or a decision.")],
) -> Answer:
    """Turn a pseudonym back into a name."""
    found = client.collection(name).whois(pseudonym)
    subject, group = found["subject"], found["group"]
    return Answer(found, ", a member of ".join(filter(None, (subject, group and f"the group '{group}'"))))


_ELSEWHERE = "Audit logs, which have pseudonyms, and backups, which have templates too, are not covered."


def _unlisted(held: "Records") -> list[str]:
    return [
        f"The aggregate '{group}' has no list of its members, so it is not known whether they are in it."
        for group in held["unlisted_aggregates"]
    ]

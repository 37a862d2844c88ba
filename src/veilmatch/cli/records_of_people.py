"""`people list|update|enrolments|undo|history`."""

from dataclasses import asdict
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from veilmatch.cli import options, output
from veilmatch.cli.answers import Answer, answering
from veilmatch.shared.errors import InvalidInputError

if TYPE_CHECKING:
    from veilmatch import Client, Enrolment, Passage, Person

commands = options.command_group("Find people, change their records, and see who did what.", "people list staff lee")

DisplayName = Annotated[str | None, typer.Option(metavar="TEXT", help="How the person is shown, if SUBJECT is an id.")]
Consent = Annotated[str | None, typer.Option(metavar="TEXT", help="A note of the person's consent.")]
Until = Annotated[
    str | None, typer.Option(metavar="TIME", help="When the person is refused and then erased, such as 2031-03-31.")
]
_Limit = Annotated[int, typer.Option(metavar="N", help="Show at most this many rows, up to 1,000.")]
_By = Annotated[
    str, typer.Option(metavar="CREDENTIAL", help="The credential that made the enrolments, even a revoked one.")
]
_Since = Annotated[
    str, typer.Option(metavar="TIME", help="Start from this time, such as 2031-03-31 or '2031-03-31 18:00'.")
]


@commands.command("list", epilog=options.example("people list staff", "people list staff 'ann lee' --page 2"))
@answering
def list_people(
    client: "Client",
    name: options.CollectionName,
    search: Annotated[str, typer.Argument(metavar="[SEARCH]", help="Parts of a name or display name.")] = "",
    page: Annotated[int, typer.Option(metavar="N", min=1, help="Which page to show.")] = 1,
    limit: _Limit = 50,
) -> Answer:
    """List a collection's people by name, or search them."""
    found = client.collection(name).people(search, offset=(offset := (page - 1) * limit), limit=limit)
    last = offset + len(found.people)
    shown = f"{offset + 1:,} to {last:,}" if found.people else "None"
    more = f" --page {page + 1} has more." * (last < found.total)
    fields = {"people": list(map(_fields, found.people)), "total": found.total}
    return Answer(fields, *map(_describe, found.people), f"{shown} of {found.total:,}.{more}")


@commands.command(epilog=options.example("people update staff e1042 --display-name 'Ann Lee' --until 2031-03-31"))
@answering
def update(
    client: "Client",
    name: options.CollectionName,
    subject: options.Subject,
    display_name: DisplayName = None,
    consent: Consent = None,
    until: Until = None,
) -> Answer:
    """Change a person's record.

    An empty value, such as --until '', removes that part.
    """
    from veilmatch.cli.times import read_until

    given: dict[str, Any] = {"display_name": display_name, "consent": consent, "until": until and read_until(until)}
    if not (changes := {key: value or None for key, value in given.items() if value is not None}):
        raise InvalidInputError("give --display-name, --consent or --until")
    person = client.collection(name).update_person(subject, **changes)
    return Answer(_fields(person), f"Updated {_describe(person)}")


@commands.command(epilog=options.example("people enrolments staff --by desk-2 --since 2031-03-31"))
@answering
def enrolments(client: "Client", name: options.CollectionName, by: _By, since: _Since) -> Answer:
    """List what one credential has enrolled since some time."""
    from veilmatch.cli.times import read_since

    made = client.collection(name).enrolments(by, read_since(since))
    total = f"{output.counted(len(made), 'enrolment')} by '{by}' of people who are still enrolled."
    return Answer({"enrolments": list(map(_fields, made))}, *map(_enrolment, made), total)


@commands.command(epilog=options.example("people undo staff --by desk-2 --since 2031-03-31 --yes"))
@answering
def undo(client: "Client", name: options.CollectionName, by: _By, since: _Since, yes: options.Yes = False) -> Answer:
    """Undo what one credential has enrolled since some time.

    Everyone whom it touched is removed, also if it only added a template, and must be enrolled again.
    """
    from veilmatch.cli.times import read_since

    collection, start = client.collection(name), read_since(since)
    if touched := len({each.subject for each in collection.enrolments(by, start)}):
        people = output.counted(touched, "subject")
        refusal = f"nothing was undone; pass --yes to remove the {people} that `people enrolments` lists"
        output.confirm(yes, f"Remove {people} from '{name}'?", refusal)
    made = collection.undo_enrolments(by, start) if touched else []
    removed = {each.subject for each in made}
    earlier = sorted(removed - {each.subject for each in made if each.kind == "new"})
    return Answer(
        {"enrolments": list(map(_fields, made)), "to_enrol_again": earlier},
        f"Removed {output.counted(len(removed), 'subject')}.",
        *(f"{each} was enrolled before: enrol them again, and add them to their groups." for each in earlier),
    )


@commands.command(epilog=options.example("people history staff --door door-3", "people history staff e1042"))
@answering
def history(
    client: "Client",
    name: options.CollectionName,
    subject: Annotated[
        str | None, typer.Argument(metavar="[SUBJECT]", help="Show only this person's passages.")
    ] = None,
    door: Annotated[str | None, typer.Option(metavar="CREDENTIAL", help="Show only the passages at this door.")] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="Start from this time, such as 2031-03-31.")] = None,
    before: Annotated[str | None, typer.Option(metavar="TIME", help="Show only passages before this time.")] = None,
    limit: _Limit = 100,
) -> Answer:
    """Show who passed which door when, newest first."""
    from veilmatch.cli.times import local, read_since

    collection = client.collection(name)
    if not (days := collection.history_days()):
        raise InvalidInputError(f"'{name}' keeps no history; `collection update {name} --history-days N` begins one")
    start, end = read_since(since) if since else None, read_since(before, "--before") if before else None
    found = collection.history(subject=subject, credential=door, since=start, before=end, limit=limit)
    more = [f"There may be more: --before {found[-1].at.isoformat()}"] if len(found) == limit else []
    return Answer(
        {"days": days, "passages": list(map(_fields, found))},
        *(f"{local(each.at)}  {each.credential}  {_who(each)}" for each in found),
        *more or [f"{output.counted(len(found), 'passage')}, of a history of {output.counted(days, 'day')}."],
    )


def what_was_stored(credential: str, kind: str, templates: int, forced: bool) -> str:
    did = {"new": "enrolled them with", "added": "added", "replaced": "replaced their templates with"}[kind]
    return f"{credential} {did} {output.counted(templates, 'template')}{', by force' * forced}"


def _fields(item: "Person | Enrolment | Passage") -> dict[str, Any]:
    return {key: value.isoformat() if isinstance(value, datetime) else value for key, value in asdict(item).items()}


def _describe(person: "Person") -> str:
    from veilmatch.cli.times import local

    parts = [
        output.counted(person.templates, "template"),
        person.enrolled_at and f"enrolled {local(person.enrolled_at)} by {person.enrolled_by}",
        person.until and f"until {local(person.until)}",
        person.groups and f"in {', '.join(person.groups)}",
    ]
    shown = f" ({person.display_name})" * bool(person.display_name)
    return f"{person.subject}{shown}: {'; '.join(str(each) for each in parts if each)}"


def _enrolment(made: "Enrolment") -> str:
    from veilmatch.cli.times import local

    return (
        f"{local(made.at)}  {made.subject}: {what_was_stored(made.credential, made.kind, made.templates, made.forced)}"
    )


def _who(passage: "Passage") -> str:
    return passage.subject or (f"a member of '{passage.group}'" if passage.group else "someone who was erased")

"""`revoke`, `forget`, `records`, `pseudonym` and `whois`."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from veilmatch.cli import options, output, progress_bars, records_of_people
from veilmatch.cli.answers import Answer, answering
from veilmatch.shared.errors import InvalidInputError, UnavailableError, VeilmatchError

if TYPE_CHECKING:
    from veilmatch import Client, Collection, Records

commands = options.command_group()
commands.add_typer(records_of_people.commands, name="people")

_First = Annotated[
    str, typer.Argument(metavar="[COLLECTION]", help="The collection's name. Leave it out with --all-collections.")
]
_Second = Annotated[str | None, typer.Argument(metavar="SUBJECT", help="The person's name or id.", show_default=False)]
_Everywhere = Annotated[
    bool, typer.Option("--all-collections", help="Cover every collection that this profile is for.")
]
_STOPPED = "The aggregate '{}' held them, so it admits nobody until it is made again with `group create --replace`."
_ELSEWHERE = "Backups are not covered. Audit logs have only their tag, which names nobody once they are forgotten."


@commands.command(epilog=options.example("revoke staff e1042", "revoke staff --pseudonym $P"))
@answering
def revoke(
    client: "Client",
    name: options.CollectionName,
    subject: options.Subject,
    pseudonym: Annotated[bool, typer.Option("--pseudonym", help="SUBJECT is a pseudonym, or a log's tag.")] = False,
) -> Answer:
    """Stop a person from passing anywhere.

    They match neither by name, nor in a search, nor in any group. `forget` also erases their name and their history.
    """
    client.collection(name).revoke(subject, by_pseudonym=pseudonym)
    return Answer({"revoked": subject}, f"Revoked {subject}.")


@commands.command(epilog=options.example("forget staff e1042", "forget --all-collections e1042"))
@answering
def forget(client: "Client", name: _First, subject: _Second = None, all_collections: _Everywhere = False) -> Answer:
    """Erase a person, with their name and their history.

    It revokes them, takes them out of every group, and compacts the collection. If it is interrupted, run it again.
    """

    def erase(collection: "Collection", subject: str) -> Answer:
        with progress_bars.progress_bar("Erasing") as progress:
            held = collection.forget(subject, progress=progress)
        return Answer(held, *_erased(held), *_unlisted(held), *_look_alike(collection, held))

    return _in_each(client, name, subject, all_collections, erase)


@commands.command(epilog=options.example("records staff e1042", "records --all-collections e1042"))
@answering
def records(client: "Client", name: _First, subject: _Second = None, all_collections: _Everywhere = False) -> Answer:
    """Report all that is held on a person."""

    def report(collection: "Collection", subject: str) -> Answer:
        held = collection.records(subject)
        return Answer(held, *_held(held), *_unlisted(held), *_look_alike(collection, held))

    return _in_each(client, name, subject, all_collections, report)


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
    pseudonym: Annotated[
        str, typer.Argument(metavar="PSEUDONYM", help="A pseudonym from a decision, or a tag from a log, in hex.")
    ],
) -> Answer:
    """Turn a pseudonym back into a name."""
    found = client.collection(name).whois(pseudonym)
    subject, group = found["subject"], found["group"]
    return Answer(found, ", a member of ".join(filter(None, (subject, group and f"the group '{group}'"))))


def _in_each(
    client: "Client", first: str, second: str | None, everywhere: bool, act: Callable[["Collection", str], Answer]
) -> Answer:
    if everywhere == (second is not None):
        raise InvalidInputError("give either a collection and a subject, or --all-collections and a subject")
    if second is not None:
        answer = act(client.collection(first), second)
        return Answer(answer.fields, *answer.lines, _ELSEWHERE)
    answers, failures = dict[str, Answer](), dict[str, str]()
    for name in client.collections():  # One that cannot be read must not keep the person in the others.
        try:
            answers[name] = act(client.collection(name), first)
        except UnavailableError:
            raise
        except VeilmatchError as error:
            failures[name] = str(error)
    looked = f"Looked in {output.counted(len(answers), 'collection')}"
    if failures:
        looked += f" of {len(answers) + len(failures):,}, so run this again when the rest can be read."
    else:
        looked += ", since this profile is limited to those." if client.whoami().collections else ", which is all."
    return Answer(
        {"subject": first, "collections": {name: each.fields for name, each in answers.items()}, "failed": failures},
        *(line for each in answers.values() for line in each.lines),
        *(f"Failed in '{name}': {cause}" for name, cause in failures.items()),
        looked,
        _ELSEWHERE,
        status=2 if failures else 0,
    )


def _erased(held: "Records") -> Iterator[str]:
    subject, where = held["subject"], f"'{held['collection']}'"
    if held["name_stored"]:
        yield f"Erased {output.counted(held['templates'], 'template')} and the name of {subject} from {where}."
    elif held["left"]:
        yield f"{subject} was erased from {where} before."
    else:
        yield f"Nothing is held in {where} under the name {subject!r}."
    yield from (f"Took them out of the group '{group}'." for group in (*held["enrolled_groups"], *held["exact_groups"]))
    yield from map(_STOPPED.format, held["aggregates"])
    if held["history"]:
        yield f"Erased {output.counted(len(held['history']), 'passage')} from the history."


def _held(held: "Records") -> Iterator[str]:
    subject, where = held["subject"], f"'{held['collection']}'"
    if not (held["name_stored"] or held["left"]):
        yield f"Nothing is held in {where} under the name {subject!r}."
        return
    yield f"{subject} has {output.counted(held['templates'], 'template')} in {where}, protected by {held['scheme']}."
    if held["name_stored"]:
        yield f"Their name is stored, encrypted under the client's secret. Their pseudonym is {held['pseudonym']}"
    yield f"{'Logs have' if held['name_stored'] else 'Their name is erased. What is left is'} their tag, {held['tag']}"
    for label, text in (("Display name", held["display_name"]), ("Consent", held["consent"]), ("End", held["until"])):
        yield from [f"{label}: {text}"] * bool(text)
    if held["templates"] and not any(each["kind"] == "new" for each in held["enrolments"]):
        yield "An earlier release enrolled them, and kept no date."
    for each in held["enrolments"]:
        what = records_of_people.what_was_stored(each["credential"], each["kind"], each["templates"], each["forced"])
        yield f"{each['at']}: {what}"
    if left := held["left"]:
        yield f"{left['at']}: " + (
            f"{left['credential']} removed them" if left["credential"] else "they reached their end"
        )
    yield from (f"They are in the group '{group}', which stores no template." for group in held["enrolled_groups"])
    for group, member in held["exact_groups"].items():
        yield f"The exact group '{group}' has a template of them, as {member}"
    for group, member in held["aggregates"].items():
        yield f"They are mixed into the aggregate '{group}', and listed as {member}"
    days = held["history_days"]
    yield f"A history is kept for {output.counted(days, 'day')}." if days else "No history of passages is kept."
    yield from (f"{each['at']}: they passed {each['credential']}" for each in held["history"])
    yield "No photo is stored."
    if held["left"] and held["name_stored"]:
        yield "Their templates may still be there, encrypted, until a packer or `forget` erases them."


def _look_alike(collection: "Collection", held: "Records") -> list[str]:
    other = None if held["name_stored"] else collection.spelling(held["subject"])
    return [f"{other!r} is enrolled there, and looks like that name."] if other else []


def _unlisted(held: "Records") -> list[str]:
    return [
        f"The aggregate '{group}' has no list of its members, so it is not known whether they are in it."
        for group in held["unlisted_aggregates"]
    ]

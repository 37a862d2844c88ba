"""`enroll`, `verify`, `identify` and `check`."""

import json
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from veilmatch.cli import options, output, photos, progress_bars, records_of_people
from veilmatch.cli.answers import Answer, answering
from veilmatch.shared import limits
from veilmatch.shared.errors import InvalidInputError, NoMatchError

if TYPE_CHECKING:
    from veilmatch import Client, Collection, Decision, Identification

commands = options.command_group()


@commands.command(epilog=options.example("enroll staff e1042 front.npy side.npy", "enroll staff --from staff.csv"))
@photos.of_a_collection
@answering
def enroll(
    client: "Client",
    name: options.CollectionName,
    subject: Annotated[str | None, typer.Argument(metavar="[SUBJECT]", help="The person's name or id.")] = None,
    samples: Annotated[
        list[Path] | None, typer.Argument(metavar="[SAMPLE...]", help="The person's photos, or files of embeddings.")
    ] = None,
    source: Annotated[
        Path | None, typer.Option("--from", metavar="DATA", help="Enrol everyone in this file who is not yet enrolled.")
    ] = None,
    labels: options.Labels = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace earlier templates, under a new key.")] = False,
    display_name: records_of_people.DisplayName = None,
    display_names: Annotated[
        Path | None, typer.Option(metavar="FILE", help="With --from: a table of the subjects and their display names.")
    ] = None,
    consent: records_of_people.Consent = None,
    until: records_of_people.Until = None,
    unique: Annotated[bool, typer.Option("--unique", help="Refuse a new subject who matches someone else.")] = False,
    bring_back: Annotated[bool, typer.Option("--bring-back", help="With --from: enrol those who left, too.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Skip the checks against mixing people up.")] = False,
) -> Answer:
    """Store protected templates of one subject, or of many.

    A person's samples must match each other, and any that they have already.
    """
    from veilmatch.cli.times import read_until

    end = None if until is None else read_until(until)
    choices: dict[str, Any] = {"replace": replace, "consent": consent, "until": end, "force": force}
    if source and subject is None:
        if unique or display_name is not None:
            raise InvalidInputError("--unique and --display-name are for one subject, and do not go with --from")
        return _enroll_all(client.collection(name), source, labels, display_names, bring_back=bring_back, **choices)
    if display_names:
        raise InvalidInputError("--display-names goes with --from; for one subject, give --display-name")
    if subject is not None and samples and not source:
        collection = client.collection(name)
        count = collection.enroll(subject, *samples, display_name=display_name, unique=unique, **choices)
        fields = {"subject": subject, "templates": count, "pseudonym": collection.pseudonym(subject)}
        return Answer(fields, f"Enrolled {subject}, who now has {output.counted(count, 'template')}.")
    raise InvalidInputError("give either a subject and one or more samples, or --from with a file")


@commands.command(epilog=options.example("verify staff e1042 probe.npy"))
@photos.of_a_collection
@answering
def verify(
    client: "Client",
    name: options.CollectionName,
    subject: options.Subject,
    sample: options.Sample,
    nonce: options.Nonce = None,
    decision: options.DecisionFile = None,
) -> Answer:
    """Check that a sample is of that subject.

    Exits with 0 for a match and 1 for no match.
    """
    answer = client.collection(name).verify(subject, sample, nonce=options.nonce_bytes(nonce))
    return verdict(answer, decision, "match", "no match")


@commands.command(epilog=options.example("identify staff probe.npy"))
@photos.of_a_collection
@answering
def identify(
    client: "Client",
    name: options.CollectionName,
    sample: options.Sample,
    limit: Annotated[int, typer.Option(metavar="N", help="Name at most this many subjects.")] = 5,
    nonce: options.Nonce = None,
    decision: options.DecisionFile = None,
) -> Answer:
    """Search for the subjects whom a sample matches.

    It lists them best first. Exits with 0 if there is one and 1 if not.
    """
    found = client.collection(name).identify(sample, limit=limit, nonce=options.nonce_bytes(nonce))
    lines = [_with_score(*each) for each in zip_longest(found.subjects, found.scores or ())]
    fields = {"subjects": found.subjects} | ({"scores": found.scores} if found.scores else {})
    return _signed(found, decision, fields, *lines or ["no match"])


@commands.command(
    epilog=options.example("check decision.txt --keys jwks.json --collection staff --pseudonym $P --nonce $N")
)
@answering
def check(
    decision: Annotated[
        Path, typer.Argument(metavar="DECISION", help="A file that `--decision` wrote, or a gateway's answer.")
    ],
    keys: Annotated[Path, typer.Option(metavar="FILE", help="A copy of a profile's jwks.json or decision-keys.json.")],
    collection: Annotated[str, typer.Option(metavar="NAME", help="The collection that you asked about.")],
    nonce: Annotated[str, typer.Option(metavar="TEXT", help="The nonce that you gave for this attempt.")],
    pseudonym: Annotated[
        str | None,
        typer.Option(
            metavar="HEX",
            help="The expected pseudonym, from `pseudonym` or `group show --json`. Leave it out for a search.",
        ),
    ] = None,
    purpose: Annotated[
        Literal["subject", "group"] | None,
        typer.Option(case_sensitive=False, help="Whether the pseudonym is that of a subject (the default) or a group."),
    ] = None,
    max_age: Annotated[float, typer.Option(metavar="SECONDS", help="Refuse an older decision.")] = 300,
) -> Answer:
    """Check a signed decision offline.

    Exits with 0 for a genuine match and 1 for a genuine non-match.
    """
    from veilmatch.client.decisions import RelyingParty
    from veilmatch.shared.protocol import tokens

    with decision.open(encoding="utf-8-sig", errors="replace") as file:
        token = file.read(tokens.LONGEST).strip()
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        token = json.loads(token)["token"]
    party, asked = RelyingParty.from_file(keys), options.nonce_bytes(nonce)
    if purpose and pseudonym is None:
        raise InvalidInputError("--purpose goes with --pseudonym")
    try:
        if pseudonym is None:
            pseudonym = party.require_identity(token, collection=collection, nonce=asked, max_age=max_age)
        else:
            party.require_match(
                token, collection=collection, pseudonym=pseudonym, nonce=asked, max_age=max_age, purpose=purpose
            )
    except NoMatchError:
        return Answer({"accepted": False}, "genuine: no match", status=1)
    return Answer({"accepted": True, "pseudonym": pseudonym}, f"genuine: match for {pseudonym}")


def _enroll_all(
    collection: "Collection", source: Path, labels: Path | None, shown: Path | None, **choices: Any
) -> Answer:
    """Enrols everyone in a file.

    Each subject is stored whole or not at all, so running it again takes up where it stopped.
    """
    from veilmatch.evaluation.dataset import read_labelled
    from veilmatch.inputs.files import display_names
    from veilmatch.shared.workers import default_workers

    data = read_labelled(source, labels, lambda path, names: photos.read(path, names, collection))
    choices["display_names"] = shown and display_names.read(shown, data.subjects.tolist())
    with progress_bars.progress_bar("Enrolling") as progress:
        new = collection.enroll_many(data, workers=default_workers(), progress=progress, **choices)
    samples, templates = Counter(data.subjects.tolist()), sum(new.values())
    skipped, left_out = len(samples) - len(new), sum(samples[subject] for subject in new) - templates
    lines = [f"Enrolled {output.counted(len(new), 'subject')} with {output.counted(templates, 'template')}."]
    if skipped:
        why = "as warned above" if choices["replace"] else "enrolled before or warned of above; --replace enrols anew"
        lines.append(f"Skipped {output.counted(skipped, 'subject')}, {why}.")
    if left_out:
        why = f"past a subject's first {limits.TEMPLATES_PER_SUBJECT} or warned of above"
        lines.append(f"Left out {output.counted(left_out, 'sample')}, {why}.")
    fields = {"subjects": len(new), "templates": templates, "subjects_skipped": skipped, "samples_left_out": left_out}
    return Answer(fields, *lines)


def verdict(decision: "Decision", file: Path | None, yes: str, no: str) -> Answer:
    fields = {"pseudonym": decision.pseudonym, **({} if decision.score is None else {"score": decision.score})}
    return _signed(decision, file, fields, _with_score(yes if decision else no, decision.score))


def _with_score(line: str, score: float | None) -> str:
    return line if score is None else f"{line} (score {score:.4f})"


def _signed(
    answer: "Decision | Identification", file: Path | None, fields: Mapping[str, object], *lines: str
) -> Answer:
    if file:
        file.write_text(answer.token + "\n")
    nonce = answer.nonce.decode(errors="surrogateescape")
    signed = {"accepted": bool(answer), "collection": answer.collection, "nonce": nonce, "token": answer.token}
    return Answer({**signed, **fields}, *lines, status=0 if answer else 1)

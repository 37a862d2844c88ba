"""The calls of an HR system: people's records, groups, history and doors' keys. The services check each right."""

from functools import partial

from veilmatch import Credential, NotFoundError
from veilmatch.gateway import bodies, routes
from veilmatch.gateway import people_bodies as people
from veilmatch.gateway.routes import ItsCaller
from veilmatch.shared.access import covers
from veilmatch.shared.errors import Reason

router = routes.new_router()


@router.post("/people")
async def list_people(body: people.Search, caller: ItsCaller) -> people.Page:
    """Lists one page of people, in the order of their names. It needs the right `manage`."""
    found = await caller.turns.run(partial(caller.collection.people, **dict(body)))
    return people.Page(people=found.people, total=found.total)


@router.post("/person")
async def person(body: people.OfSubject, caller: ItsCaller) -> people.Found:
    """Returns the record of someone who is enrolled. It needs the right `manage`."""
    return people.Found(person=await caller.turns.run(partial(caller.collection.person, body.subject)))


@router.post("/update")
async def update(body: people.Update, caller: ItsCaller) -> people.Found:
    """Changes someone's record. It needs the right `manage`."""
    changes = body.model_dump(exclude_unset=True)
    return people.Found(person=await caller.turns.run(partial(caller.collection.update_person, **changes)))


@router.post("/records")
async def records(body: people.OfSubject, caller: ItsCaller) -> people.Held:
    """Returns all that is held on a person, who may have left. It needs the right `manage`."""
    return people.Held(records=await caller.turns.run(partial(caller.collection.records, body.subject)))


@router.post("/forget")
async def forget(body: people.OfSubject, caller: ItsCaller) -> people.Held:
    """Erases a person, and answers with what was held. It can be repeated. It needs the right `manage`."""
    return people.Held(records=await caller.turns.run(partial(caller.collection.forget, body.subject)))


@router.post("/enrolments")
async def enrolments(body: people.Since, caller: ItsCaller) -> people.Enrolments:
    """Lists what one credential has enrolled since some time. It needs the right `manage`."""
    return people.Enrolments(enrolments=await caller.turns.run(partial(caller.collection.enrolments, **dict(body))))


@router.post("/undo")
async def undo(body: people.Since, caller: ItsCaller) -> people.Enrolments:
    """Removes everyone whom one credential has enrolled since some time. It needs the right `manage`."""
    undone = await caller.turns.run(partial(caller.collection.undo_enrolments, **dict(body)))
    return people.Enrolments(enrolments=undone)


@router.post("/groups")
async def groups(body: people.Nothing, caller: ItsCaller) -> people.Groups:
    """Lists the collection's groups. It needs the right `manage` or `enroll`."""
    found = await caller.turns.run(lambda: list(map(caller.collection.group, caller.collection.groups())))
    return people.Groups(
        groups=[
            people.GroupSummary(name=each.name, method=each.method, members=each.size, stopped=each.stopped)
            for each in found
        ]
    )


@router.post("/create-group")
async def create_group(body: people.OfGroup, caller: ItsCaller) -> bodies.Joined:
    """Makes an empty group of enrolled people. It needs the right `manage`."""
    group = await caller.turns.run(partial(caller.collection.create_group, body.group, subjects=[]))
    return bodies.Joined(members=group.size)


@router.post("/members")
async def members(body: people.OfGroup, caller: ItsCaller) -> people.Members:
    """Lists the names of a group's members. It needs the right `manage`."""
    return people.Members(subjects=await caller.turns.run(lambda: caller.collection.group(body.group).members()))


@router.post("/remove")
async def remove(body: bodies.Join, caller: ItsCaller) -> bodies.Joined:
    """Takes a member out of a group.

    They stay enrolled. It needs the right `manage`, or `enroll` in a key that was issued for that group.
    """
    group = await caller.turns.run(partial(caller.collection.group, body.group))
    await caller.turns.run(partial(group.remove, body.subject))
    return bodies.Joined(members=group.size)


@router.post("/history")
async def history(body: people.AskHistory, caller: ItsCaller) -> people.History:
    """Lists who passed which door when, newest first. It needs the right `manage`."""
    passages = await caller.turns.run(partial(caller.collection.history, **dict(body)))
    return people.History(days=await caller.turns.run(caller.collection.history_days), passages=passages)


@router.post("/keep-history")
async def keep_history(body: people.KeepHistory, caller: ItsCaller) -> bodies.Answer:
    """Sets for how many days the history is kept. The key and the gateway both need the right `administer`."""
    await caller.turns.run(partial(caller.collection.keep_history, body.days))
    return bodies.Answer()


@router.post("/keys")
async def keys(body: people.Nothing, caller: ItsCaller) -> people.Keys:
    """Lists the credentials that work in this collection.

    The key and the gateway must both administer all collections.
    """
    return people.Keys(credentials=await _credentials(caller))


@router.post("/issue-key")
async def issue_key(body: people.IssueKey, caller: ItsCaller) -> people.Issued:
    """Issues an API key for this collection. The key and the gateway must both administer all collections."""
    choices = body.model_dump(exclude={"credential"})
    choices["collections"] = [caller.collection.name]
    return people.Issued(
        api_key=await caller.turns.run(partial(caller.client.issue_api_key, body.credential, **choices))
    )


@router.post("/revoke-key")
async def revoke_key(body: people.OfCredential, caller: ItsCaller) -> bodies.Revoked:
    """Revokes one of the credentials that `keys` lists.

    The key and the gateway must both administer all collections.
    """
    await caller.turns.run(partial(caller.client.revoke_credential, await _listed(caller, body.credential)))
    return bodies.Revoked(revoked=body.credential)


@router.post("/lift")
async def lift(body: people.OfCredential, caller: ItsCaller) -> bodies.Answer:
    """Gives a credential its attempts back. The key and the gateway must both administer all collections."""
    await caller.turns.run(partial(caller.client.lift_limits, await _listed(caller, body.credential)))
    return bodies.Answer()


async def _credentials(caller: ItsCaller) -> list[Credential]:
    return [each for each in await caller.turns.run(caller.client.credentials) if covers(each, caller.collection.name)]


async def _listed(caller: ItsCaller, name: str) -> str:
    if name not in (each.name for each in await _credentials(caller)):
        raise NotFoundError(
            f"collection '{caller.collection.name}' has no credential {name!r}", Reason.UNKNOWN_CREDENTIAL
        )
    return name

"""The calls on a collection. Each is one call of the SDK, made with the device's own credential."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Request, Response
from fastapi.security import HTTPBearer

from veilmatch.gateway import bodies
from veilmatch.gateway.admission import AdmittedRoute, Caller
from veilmatch.shared.protocol.sealed import Challenge


def new_router() -> APIRouter:
    bearer = HTTPBearer(scheme_name="ApiKey", description="From `veilmatch access issue --api-key`.")
    return APIRouter(prefix="/v1/collections/{name}", route_class=AdmittedRoute, dependencies=[Depends(bearer)])


async def _caller(request: Request, name: Annotated[str, Path(description="The collection's name.")]) -> Any:
    return request.state.caller


ItsCaller = Annotated[Caller, Depends(_caller)]
router = new_router()


@router.post("/enroll")
async def enroll(body: bodies.Enroll, caller: ItsCaller) -> bodies.Enrolled:
    """Stores a template for each sample, all or none. It needs the right `enroll`."""
    samples = [await caller.sample(each) for each in body.samples]
    choices = body.model_dump(exclude={"subject", "samples"})
    templates = await caller.turns.run(lambda: caller.collection.enroll(body.subject, *samples, **choices))
    return bodies.Enrolled(templates=templates, pseudonym=caller.collection.pseudonym(body.subject))


@router.post("/verify", response_model=bodies.Verified)
async def verify(body: bodies.Verify, caller: ItsCaller) -> Response:
    """Decides whether a sample is of that subject, or of a member of that group.

    It needs the right `verify` or `query`.
    """
    collection, nonce, sample = caller.collection, body.nonce_bytes, await caller.sample(body.sample)
    decision = await caller.turns.run(
        lambda: (
            collection.group(body.group).verify(sample, nonce=nonce)
            if body.group
            else collection.verify(body.subject or "", sample, nonce=nonce)
        )
    )
    await caller.record(decision.accepted, body.model_dump(include={"subject", "group"}, exclude_none=True))
    return _json(bodies.Verified(accepted=decision.accepted, token=decision.token).filled())


@router.post("/identify", response_model=bodies.Identified)
async def identify(body: bodies.Identify, caller: ItsCaller) -> Response:
    """Searches for the subjects whom a sample matches. It needs the right `query`."""
    sample = await caller.sample(body.sample)
    found = await caller.turns.run(lambda: caller.collection.identify(sample, limit=body.limit, nonce=body.nonce_bytes))
    await caller.record(bool(found), {"subjects": found.subjects})
    return _json(bodies.Identified(subjects=found.subjects, token=found.token).filled(body.limit))


@router.post("/join")
async def join(body: bodies.Join, caller: ItsCaller) -> bodies.Joined:
    """Adds a subject to a group of enrolled people, unless they are in it.

    It needs the right `manage`, or `enroll` in a key that was issued for that group.
    """
    group = await caller.turns.run(lambda: caller.collection.group(body.group))
    await caller.turns.run(lambda: group.add(body.subject))
    return bodies.Joined(members=group.size)


@router.post("/revoke")
async def revoke(body: bodies.Revoke, caller: ItsCaller) -> bodies.Revoked:
    """Stops a subject from passing anywhere from now on. It needs the right `enroll`."""
    await caller.turns.run(lambda: caller.collection.revoke(body.subject))
    return bodies.Revoked(revoked=body.subject)


@router.post("/challenge", response_model=None, responses={200: {"model": Challenge}})
async def challenge(body: bodies.AskChallenge, caller: ItsCaller) -> dict[str, Any]:
    """Returns what a device passes to `seal`. It is good for two minutes."""
    collection, nonce = caller.collection, body.nonce_bytes
    return await caller.turns.run(
        lambda: (
            collection.group(body.group).challenge(nonce=nonce)
            if body.group
            else collection.challenge(body.purpose, body.subject, nonce=nonce)
        )
    )


def _json(body: bytes) -> Response:
    return Response(body, media_type="application/json")

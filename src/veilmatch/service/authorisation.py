"""Who may call what. An RPC that has no rule here cannot be served. Nothing in this module does I/O."""

from collections.abc import Sequence
from dataclasses import dataclass

from google.protobuf.message import DecodeError, Message

from veilmatch.shared import limits
from veilmatch.shared.access import ADMINISTER, ENROLL, QUERY, RIGHTS, Credential, covers
from veilmatch.shared.errors import Reason, RefusedError
from veilmatch.v1 import access_pb2, enrollment_pb2, keyholder_pb2, maintenance_pb2


@dataclass(frozen=True)
class Rule:
    rights: tuple[str, ...]
    """Any one of them."""
    whole_deployment: bool = False
    """Whether a credential that is limited to some collections is refused."""
    audited: bool = True
    """Whether it is recorded when it succeeds."""


RULES = {
    name: rule
    for rule, names in {
        Rule(RIGHTS, audited=False): (
            "GetCollection ListCollections GetSubject GetGroup GetKeys GetPublicKey ServerReflectionInfo"
        ),
        Rule((QUERY,)): "VerifySubject VerifyMember Identify Decide Rank",
        Rule((ENROLL,)): "Enroll EnrollMany RevokeSubject CreateGroup DeleteGroup AddMember RemoveMember",
        Rule((ENROLL, ADMINISTER)): "FindSubjects ListGroups",
        Rule((ADMINISTER,)): (
            "CreateCollection DeleteCollection ListSubjects ListMembers BeginRepack Repack FinishRepack Scrub"
        ),
        Rule((ADMINISTER,), whole_deployment=True): (
            "IssueCredential ListCredentials RevokeCredential CreateKeys InstallKeys RetireKeys DestroyKeys"
        ),
    }.items()
    for name in names.split()
}


@dataclass(frozen=True)
class Target:
    """What a request says that it is about."""

    collection: str | None = None
    pseudonyms: Sequence[bytes] = ()
    credential: str | None = None


def check_rights(method: str, caller: Credential) -> None:
    rule = RULES[method]
    if not set(rule.rights) & set(caller.rights):
        raise RefusedError(
            f"credential '{caller.name}' lacks the right to {' or '.join(rule.rights)}", Reason.NOT_ALLOWED
        )
    if rule.whole_deployment and caller.collections:
        raise RefusedError(
            f"credential '{caller.name}' is limited to some collections, and this concerns all", Reason.NOT_ALLOWED
        )


def check_target(target: Target, caller: Credential) -> None:
    if target.collection is not None and not covers(caller, target.collection):
        raise RefusedError(limits.outside_scope(caller.collections), Reason.NOT_ALLOWED)


def target_of(request: Message) -> Target:
    """Of a call's first message. A signed part is read unchecked here, and checked by whoever acts on it."""
    try:
        match request:
            case keyholder_pb2.DecideRequest() | keyholder_pb2.RankRequest():
                claim = keyholder_pb2.ResultHeader.FromString(request.result.header.body).claim
                return Target(claim.collection, [claim.pseudonym] if claim.pseudonym else [])
            case keyholder_pb2.RepackRequest():
                return Target(maintenance_pb2.RepackOrder.FromString(request.parcel.body).collection)
    except DecodeError:
        return Target("")
    match request:
        case enrollment_pb2.EnrollManyRequest(batch=batch):
            return Target(batch.collection.name, [each.pseudonym for each in batch.subjects[: limits.HASHED_BATCH]])
        case enrollment_pb2.CreateGroupRequest(group=group):
            members = request.members.pseudonyms[: limits.GROUP_SIZES[-1]]
            return Target(request.collection.name, [group.pseudonym, *members])
        case enrollment_pb2.GetCollectionRequest(name=name) | enrollment_pb2.DeleteCollectionRequest(name=name):
            return Target(name)
        case (
            access_pb2.IssueCredentialRequest(credential=access_pb2.Credential(name=name))
            | access_pb2.RevokeCredentialRequest(name=name)
        ):
            return Target(credential=name)
    collection = getattr(request, "collection", None)
    pseudonyms = [getattr(request, field) for field in ("pseudonym", "member") if hasattr(request, field)]
    return Target(getattr(collection, "name", collection), pseudonyms)

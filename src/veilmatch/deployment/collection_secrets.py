"""Replacing the secret of one collection, or the client secret and with it those of all collections.

The profile gets the new secret first, and keeps the old one. Each collection is then moved in one transaction. So
wherever this is cut off, the profile has the secret of every collection, and running it again finishes the job.
"""

import dataclasses
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from veilmatch.client import access
from veilmatch.client.profile import Profile, replace_secrets
from veilmatch.client.records import history
from veilmatch.client.session import Session, new_id, retrying
from veilmatch.client.upkeep import erasures
from veilmatch.client.upkeep.renaming import Change, Renaming
from veilmatch.shared.access import PACK, Credential, administers_all, covers, ended
from veilmatch.shared.errors import InvalidInputError, Reason, RefusedError, ServiceError
from veilmatch.shared.keys import Key


@dataclass(frozen=True)
class Replaced:
    collections: list[str]
    to_reissue: list[str]
    """The credentials whose profiles or API keys rest on a secret that was replaced."""


def replace(
    folder: Path,
    passphrase: str | None,
    collection: str | None,
    record: Callable[[str, list[Change]], None],
    *,
    drop_hashed: bool = False,
) -> Replaced:
    """Replaces a collection's secret or, without a `collection`, the client secret.

    `record` is told each collection's new pseudonyms.
    """
    Profile.load(folder, passphrase)  # A folder that is no profile is refused before it gets a lock file.
    with (
        FileLock(folder / "keys.lock"),
        closing(Session(Profile.load(folder, passphrase), lambda _: new_id())) as session,
    ):
        own = access.own(session)
        if not (session.profile.secret and administers_all(own)):
            raise RefusedError("this takes the profile of an administrator of all collections", Reason.NOT_ALLOWED)
        names = [collection] if collection else session.collection_names()
        stale = [each.name for each in access.listed(session) if _rests_on(each, collection) and each.name != own.name]

        def checked(name: str) -> Renaming:
            renaming = Renaming(session, name)
            if not drop_hashed:
                _check_nothing_is_lost(name, renaming)
            return renaming

        for name in names:
            checked(name)
        session.profile = _with_a_new_secret(session.profile, collection)
        replace_secrets(folder, session.profile, passphrase)
        try:
            for name in names:
                record(name, changes := retrying(lambda: checked(name).carry_out(), Reason.CONFLICT))  # noqa: B023
                history.retag(session, name, [(each.old, each.new) for each in changes])
            erasures.hand_over(session)
        except ServiceError as error:
            raise ServiceError(f"it was cut off, and nothing is lost: run it again. The cause: {error}") from None
    return Replaced(names, stale)


def _with_a_new_secret(profile: Profile, collection: str | None) -> Profile:
    assert profile.secret
    if collection:
        secrets = {**profile.collection_secrets, collection: Key.generate()}
        earlier = (profile.secret_of(collection), *profile.earlier_secrets)
        return dataclasses.replace(profile, collection_secrets=secrets, earlier_secrets=earlier)
    earlier = (profile.secret, *profile.collection_secrets.values(), *profile.earlier_secrets)
    return dataclasses.replace(profile, secret=Key.generate(), collection_secrets={}, earlier_secrets=earlier)


def _rests_on(credential: Credential, collection: str | None) -> bool:
    """Returns True if the credential depends on the secret that is being replaced.

    An API key's tokens are derived from the secret of its first collection, or else from the client secret.
    """
    if ended(credential) or credential.rights == (PACK,):
        return False
    if collection and credential.api_key:
        return min(credential.collections, default="") == collection
    return not collection or covers(credential, collection)


def _check_nothing_is_lost(name: str, renaming: Renaming) -> None:
    lost = [f"the hashed templates of {renaming.lost_subjects:,} subjects"] if renaming.lost_subjects else []
    lost += [f"the group {each!r}" for each in renaming.lost_groups]
    if lost:
        raise InvalidInputError(
            f"collection '{name}' has what cannot be moved to a new secret: {', '.join(lost)}. To delete that, and "
            "then enrol those people or make those groups again, pass --drop-hashed. Nothing more was changed"
        )

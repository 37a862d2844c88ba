"""The SDK's entry point."""

import copy
import os
import time
import warnings
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Self

from veilmatch.client import access, health, stored_preprocessing
from veilmatch.client.collection import Collection
from veilmatch.client.fitting import calibration
from veilmatch.client.profile import Profile
from veilmatch.client.records import directory, history
from veilmatch.client.session import KeyIds, OnProgress, Session, new_id, unwatched
from veilmatch.client.upkeep import erasures, maintenance, packer, upgrading
from veilmatch.inputs.embeddings import Data, Embeddings, as_embeddings
from veilmatch.inputs.extractors.base import Effort, Origin, needing_libraries
from veilmatch.inputs.extractors.extractor import recipe_of
from veilmatch.inputs.extractors.reader import PhotoReader
from veilmatch.inputs.extractors.recipes import DEFAULT
from veilmatch.shared import limits, locked_files, schemes
from veilmatch.shared.access import Credential, check_credential
from veilmatch.shared.errors import (
    InvalidInputError,
    NotFoundError,
    RefusedError,
    ServiceError,
    UnavailableError,
)
from veilmatch.v1 import enrollment_pb2 as pb


class Client:
    """A connection to one deployment. Keep it open, share it between threads, and close it when done."""

    def __init__(
        self, profile: Profile, key_ids: KeyIds = lambda _owner: new_id(), photos: PhotoReader | None = None
    ) -> None:
        self._session = Session(profile, key_ids)
        self._photos = photos or PhotoReader()

    @classmethod
    def from_profile(
        cls,
        folder: str | PathLike[str],
        *,
        passphrase: str | None = None,
        model_dir: str | PathLike[str] | Sequence[str | PathLike[str]] | None = None,
        largest_face: bool = False,
        allow_poor_photos: bool = False,
    ) -> Self:
        """Open a client with the profile in `folder`, which `veilmatch init` or `veilmatch access issue` wrote.

        If the profile is locked, `passphrase` or else VEILMATCH_PASSPHRASE opens it. The other arguments are for
        photos, and `Extractor` explains them.
        """
        profile = Profile.load(Path(folder).expanduser(), passphrase or os.environ.get(locked_files.VARIABLE))
        return cls(profile, photos=PhotoReader(model_dir, largest_face, allow_poor_photos))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections to both services. The end of a `with` statement does this too."""
        self._session.close()

    def ping(self, *, wait: float = 0, as_gateway: bool = False) -> None:
        """Check that both services answer and know this credential, and raise an error if they do not.

        A service that cannot be reached is tried again for `wait` seconds. With `as_gateway`, they must also let this
        credential carry API keys.
        """
        session = self._as_gateway() if as_gateway else self._session
        deadline = time.monotonic() + wait
        while time.monotonic() < deadline:
            with suppress(UnavailableError):
                return session.ping()
            time.sleep(0.2)
        return session.ping()

    def services(self) -> dict[str, str | None]:
        """Return what keeps the 'server', the 'key holder' and this 'client' from serving, with None for each that is
        well."""
        found = {each.part: each.detail for each in self.faults()}
        return {"server": found.get("server"), "key holder": found.get("key holder"), "client": found.get("gateway")}

    def faults(self, *, as_gateway: bool = False) -> list[health.Fault]:
        """Return the faults that would make a query fail now, each with its `part`, `cause` and `detail`.

        With `as_gateway`, the services must also let this credential carry API keys.
        """
        return health.faults(self._as_gateway() if as_gateway else self._session)

    def whoami(self) -> Credential:
        """Return this client's own credential.

        For an API key, it has only the rights and collections that the gateway allows.
        """
        return access.own(self._session)

    def with_api_key(self, key: str) -> Self:
        """Return a client that calls the services as this API key, with this client as its gateway.

        The two share their connections, so close only this one. The key is not checked until the first call.
        """
        other = copy.copy(self)
        other._session = self._session.with_tokens(access.ApiKey.parse(key).services(self._session.profile))
        return other

    def with_photo_limits(self, *, decoded_pixels: int, searched_side: int) -> Self:
        """Return a client with the same connections, and with a bound on what a stranger's photo can cost.

        It decodes a photo at no more than `decoded_pixels` pixels. It looks for the face in a copy whose sides are at
        most `searched_side` pixels long.
        """
        other = copy.copy(self)
        other._photos = replace(self._photos, effort=Effort(decoded_pixels=decoded_pixels, searched_side=searched_side))
        return other

    def packing(self) -> AbstractContextManager[None]:
        """Pack newcomers and erase leavers in the background, until the `with` statement ends."""
        return packer.packing(self._session)

    def create_collection(
        self,
        name: str,
        *,
        scheme: str = "he",
        calibrate: Data | None = None,
        fmr: float | None = None,
        dimension: int | None = None,
        threshold: float | None = None,
        code_length: int | None = None,
        fpir: float | None = None,
        shared_key: bool = False,
        extractor: str | None = None,
        force: bool = False,
    ) -> Collection:
        """Create a collection, and return it.

        Give `calibrate`, or `dimension` and `threshold`, or an `extractor` whose threshold is known.

        `calibrate` is a cohort from the population to be served. It fixes the centring, and the threshold at which
        `fmr` (0.0001 unless given) of comparisons between different people pass. It does not leave this process.
        It also fixes the thresholds at which `fpir` (0.001 unless given) of strangers' searches find someone. A cohort
        that is too small to show the default FMR is extrapolated, with a warning.

        `shared_key` hashes all subjects with one key, so that they can be searched, and compared with each other.

        The collection takes photos if it has an extractor: the one named, or the one that embedded the cohort.
        A `threshold` that plainly lets strangers in is refused, unless `force`.
        """
        limits.check_collection_name(name)
        kind = schemes.named(scheme)
        collection_id = self._session.new_key_id(name.encode())
        key = self._session.profile.collection_key(name, collection_id)
        photos = self._photos
        if calibrate is not None and dimension is None and threshold is None:
            cohort = as_embeddings(calibrate, lambda: photos.extractor(extractor or DEFAULT), photos)
            origin = self._origin(cohort, extractor)
            chosen = kind(cohort.dimension, code_length)
            fitted = calibration.check_reachable(calibration.calibrate(chosen, cohort, fmr, key, fpir))
        elif calibrate is None and fmr is None and fpir is None and extractor is not None:
            origin = recipe_of(photos.extractor(extractor)).origin
            chosen = kind(self._dimension(extractor, dimension), code_length)
            if threshold is not None:
                fitted = calibration.uncalibrated(chosen, threshold, origin, force=force)
            elif origin.threshold is not None:
                fitted = calibration.from_extractor(chosen, origin)
            else:
                raise InvalidInputError(f"no threshold is known for this {extractor} model; give one, or calibrate")
        elif calibrate is None and fmr is None and fpir is None and dimension is not None and threshold is not None:
            origin, chosen = None, kind(dimension, code_length)
            fitted = calibration.uncalibrated(chosen, threshold, force=force)
        else:
            raise InvalidInputError(
                "give either data to calibrate on, perhaps with an FMR and an FPIR, or a dimension and a threshold, "
                "or an extractor"
            )
        message = pb.Collection(
            name=name,
            id=collection_id,
            scheme=chosen.name,
            dimension=chosen.dimension,
            code_length=chosen.length,
            threshold=fitted.threshold,
            search_thresholds=fitted.search_thresholds,
            size_at_fmr=fitted.size_at_fmr,
            shared_key=shared_key and chosen.keyed,
        )
        stored_preprocessing.encrypt_preprocessing(message, key, fitted.preprocessing, origin=origin)
        request = pb.CreateCollectionRequest(request_id=new_id(), collection=message)
        self._session.server.call(self._session.enrollment.CreateCollection, request)
        erasures.after_a_change(self._session)
        self._end_history(name)
        return Collection(self._session, message, self._photos)

    def collection(self, name: str) -> Collection:
        """Return the collection of this name, or raise `NotFoundError`."""
        return Collection(self._session, self._session.collection(limits.check_collection_name(name)), self._photos)

    def collections(self) -> list[str]:
        """Return the names of the collections."""
        return self._session.collection_names()

    def delete_collection(self, name: str) -> None:
        """Delete a collection with all its subjects and groups."""
        request = pb.DeleteCollectionRequest(request_id=new_id(), name=limits.check_collection_name(name))
        self._session.server.call(self._session.enrollment.DeleteCollection, request)
        self._end_history(name)

    def rotate_keys(self, *, progress: OnProgress = unwatched) -> int:
        """Move every encrypted template and group to a new key, and return the number of its generation.

        Queries go on meanwhile. If it is cut off, the next call finishes that rotation and begins no other.
        """
        return maintenance.rotate(self._session, self.collections, progress)

    def needs_upgrade(self) -> bool:
        """Return whether something is still under an earlier release's encryption."""
        return maintenance.has_old_keys(self._session)

    def upgrade(self, *, progress: OnProgress = unwatched) -> list[dict[str, str | None]]:
        """Move what an earlier release stored to today's encryption. It can be cut off, and called again at any time.

        It returns what needs your attention, each with its `collection`, `subject`, `group` and `fault`. A template
        that is 'too long' or 'malformed' is set aside, and matches nobody. A 'threshold below 0' refuses queries.
        Someone who is 'revoked but still a member' passes that group until they are revoked again.
        """
        findings = upgrading.upgrade(self._session, self.collections, progress)
        erasures.hand_over(self._session)
        for name in self.collections():
            with suppress(NotFoundError, RefusedError):  # It was deleted meanwhile, or is under another secret.
                directory.add_likenesses(self.collection(name)._keys)
        return findings

    def destroy_old_keys(self) -> list[int]:
        """Have the key holder delete the generations that are no longer in use, and return their numbers.

        No backup of the server from before the last rotation can be used afterwards.
        """
        return maintenance.destroy_old_keys(self._session)

    def issue_credential(
        self,
        name: str,
        folder: str | PathLike[str],
        *,
        rights: Iterable[str],
        collections: Iterable[str] = (),
        all_collections: bool = False,
        until: datetime | None = None,
        groups: Iterable[str] = (),
    ) -> Credential:
        """Issue a credential, write its profile into the new `folder`, and return the credential.

        Its `rights` are any of 'verify', 'query', 'enroll', 'manage', 'administer', 'gateway' and 'pack'.

        It works on the `collections` that are named, and holds the secrets of no other. With `all_collections` it
        holds the secret of the whole deployment. One that may only pack holds no such secret, and needs neither.
        It expires at `until`, which is this machine's local time unless it has a zone. With `groups` of its one
        collection, it admits only their members.
        """
        credential = check_credential(name, rights, collections, until, groups)
        access.issue(
            self._session,
            self._with_group_pseudonyms(credential),
            Path(folder).expanduser(),
            all_collections=all_collections,
        )
        return credential

    def issue_api_key(
        self,
        name: str,
        *,
        rights: Iterable[str],
        collections: Iterable[str] = (),
        until: datetime | None = None,
        groups: Iterable[str] = (),
    ) -> str:
        """Issue a credential for a device that calls a gateway, and return its API key, which is kept nowhere.

        The arguments mean what they do for `issue_credential`.

        Without `collections` it is for all, and only a gateway whose profile has `all_collections` serves it.
        """
        credential = replace(
            self._with_group_pseudonyms(check_credential(name, rights, collections, until, groups)), api_key=True
        )
        key = access.ApiKey.generate(credential)
        access.register(self._session, credential, key.services(self._session.profile))
        return key.text

    def credentials(self) -> list[Credential]:
        """Return all credentials in the order of their names, including those that were revoked."""
        return access.listed(self._session)

    def revoke_credential(self, name: str) -> None:
        """Revoke a credential at both services. If one of them is down, the error says what is left to do."""
        access.revoke(self._session, limits.check_name("credential", name))
        erasures.after_a_change(self._session)

    def lift_limits(self, name: str) -> None:
        """Have both services forget a credential's attempts and failures. `credentials` says which are `limited`."""
        access.lift_limits(self._session, limits.check_name("credential", name))

    def _as_gateway(self) -> Session:
        """Returns a session that carries its own calls as it would an API key's.

        The services then say whether they take this credential for a gateway.
        """
        return self._session.with_tokens(self._session.profile.services)

    def _with_group_pseudonyms(self, credential: Credential) -> Credential:
        """Replaces the groups' names with pseudonyms.

        Each group must exist, or a slip in its name would make a door that admits nobody.
        """
        groups = {self.collection(credential.collections[0]).group(name).pseudonym for name in credential.groups}
        return replace(credential, groups=tuple(sorted(groups)))

    def _end_history(self, collection: str) -> None:
        """Ends any history under this name.

        The key holder knows a collection only by its name, so a new one must not inherit a history.
        """
        try:
            history.keep(self._session, collection, 0)
        except ServiceError as error:
            warnings.warn(
                f"the key holder was not told to end any history of '{collection}'; when it answers, run `veilmatch "
                f"collection update {collection} --history-days 0`, making the collection again if need be. "
                f"Cause: {error}",
                stacklevel=3,
            )

    def _origin(self, cohort: Embeddings, extractor: str | None) -> Origin | None:
        """Returns the extractor that made the cohort. For embeddings of unknown origin, the caller's word is taken."""
        if cohort.origin and extractor not in (None, cohort.origin.name):
            raise InvalidInputError(f"the cohort was embedded by {cohort.origin}, not {extractor}; name no extractor")
        if cohort.origin or extractor is None:
            return cohort.origin
        self._dimension(extractor, cohort.dimension)
        return recipe_of(self._photos.extractor(extractor)).origin

    def _dimension(self, extractor: str, given: int | None) -> int:
        with needing_libraries():
            dimension = recipe_of(self._photos.extractor(extractor)).dimension or given
        if dimension is None:
            raise InvalidInputError(f"the dimension of {extractor} depends on the sensor; calibrate on its images")
        if given not in (None, dimension):
            raise InvalidInputError(f"{extractor} makes embeddings of {dimension} dimensions, not {given}")
        return dimension

"""EnrollmentService's calls that take encrypted templates in. They wait here until a write brings their receipt."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from veilmatch.server.records import CollectionRecord, check_pseudonym
from veilmatch.server.storage.store import Store, Transaction
from veilmatch.server.waiting import Waiting
from veilmatch.service.authorisation import its_collection, its_pseudonym, rpc
from veilmatch.shared import limits, wire
from veilmatch.shared.access import ENROLL, Credential
from veilmatch.shared.encryption.formats import Ciphertext, PublicKey
from veilmatch.shared.encryption.lanes import Arrangement
from veilmatch.shared.errors import InvalidInputError, Reason, RefusedError
from veilmatch.shared.protocol import approval, sealed, splitting
from veilmatch.shared.protocol.parties import Server
from veilmatch.shared.protocol.protection import Encrypted, upgrade_needed
from veilmatch.v1 import enrollment_pb2 as pb
from veilmatch.v1.common_pb2 import PURPOSE_ENROLL, Signed
from veilmatch.v1.sealed_pb2 import Terms

_WRONG_RECEIPT = "the receipt is for other templates than this write needs"


@dataclass(frozen=True)
class Destination:
    """Says where templates are to be stored, and in which form.

    A write takes only those submitted for its destination.
    """

    collection_id: bytes
    pseudonym: bytes
    arrangement: Arrangement
    takes_sealed: bool = field(default=False, compare=False)
    """True if sealed samples may be stored here.

    A group takes none, because whoever may enrol sets its threshold, and could use that to read a sample that is sealed
    from them.
    """


class Submissions:
    def __init__(self, server: Server, store: Store) -> None:
        self._server = server
        self._store = store
        self.waiting = Waiting[tuple[Destination, bool, splitting.Joined]]("enrolment")

    @rpc(ENROLL, target=its_pseudonym, audited=False)
    def submit(self, requests: Iterator[pb.SubmitRequest], caller: Credential) -> Iterator[pb.SubmitResponse]:
        return self._submit(requests, caller, many=False)

    @rpc(ENROLL, target=its_collection, audited=False, long=True)
    def submit_many(self, requests: Iterator[pb.SubmitRequest], caller: Credential) -> Iterator[pb.SubmitResponse]:
        return self._submit(requests, caller, many=True)

    def approved(
        self, transaction: Transaction, receipt: Signed, caller: Credential, wanted: Destination, key: PublicKey
    ) -> list[Ciphertext]:
        name = approval.read_receipt(receipt, self._server.peer_keys).result_id
        destination, was_sealed, templates = transaction.around.enter_context(self.waiting.taking(caller.name, name))
        if destination != wanted or (was_sealed and not wanted.takes_sealed):
            raise RefusedError(_WRONG_RECEIPT, Reason.RESULT_INVALID)
        if key not in templates.ciphertexts:
            raise RefusedError("the templates are not under the key in use; ask for its key id", Reason.KEY_MISMATCH)
        return templates.ciphertexts[key]

    def peek(self, receipt: Signed, caller: Credential, wanted: Destination) -> splitting.Joined:
        """Returns approved templates, which go on waiting for their write."""
        name = approval.read_receipt(receipt, self._server.peer_keys).result_id
        destination, _, templates = self.waiting.peek(caller.name, name)
        if destination != wanted:
            raise RefusedError(_WRONG_RECEIPT, Reason.RESULT_INVALID)
        return templates

    def _submit(
        self, requests: Iterator[pb.SubmitRequest], caller: Credential, *, many: bool
    ) -> Iterator[pb.SubmitResponse]:
        first = next(requests)
        arrangement, split = wire.parse_arrangement(first.arrangement), first.templates
        if bool(arrangement.rotations) != many:
            raise InvalidInputError("single templates go to Submit, and rows go to SubmitMany")
        limits.check_range("the number of templates", arrangement.count, range(1, limits.BATCH + 1))
        if first.pseudonym:
            check_pseudonym(first.pseudonym)
        with self._store.read() as transaction:
            collection = CollectionRecord.load(transaction, first.collection)
            keys = [transaction.keyring.find(each) for each in dict.fromkeys(split.key_ids[: 1 if many else 2])]
        # Sealed samples can only be a subject's, so use the subject's keys and waste no share on a wrong one.
        if split.sealed:
            if not isinstance(collection.protection, Encrypted):
                raise InvalidInputError(sealed.NOT_SEALABLE)
            keys = list(collection.protection.keys)
        if any(key.suite.old for key in keys):
            raise upgrade_needed()
        terms = Terms(collection_id=collection.id, purpose=PURPOSE_ENROLL, pseudonym=first.pseudonym)
        more = (each for request in requests for each in request.templates.ciphertexts)
        templates = splitting.join(self._server, split, keys, arrangement, terms, more)
        name, parts = approval.begin(self._server, collection.name, caller.name, templates)
        destination = Destination(collection.id, first.pseudonym, arrangement)
        self.waiting.put(caller.name, name, (destination, bool(split.sealed), templates), len(keys) * len(arrangement))
        yield from (pb.SubmitResponse(result=part) for part in parts)

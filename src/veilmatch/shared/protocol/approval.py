"""Approval: are these templates well formed? A template matches nothing until the key holder has said so.

1. The server makes the checks of the templates' lengths. New templates have come as `splitting` says, and wait in its
   memory. Stored ones are checked in the same way when they are upgraded, or when an administrator asks.
2. The client carries the checks to the key holder, with the pads and the seed of new templates.
3. The key holder opens the result as `results` says. It learns each template's squared length, with noise, and not
   whose it is. One faulty template refuses a whole enrolment, and counts as a failed attempt. Otherwise it signs a
   receipt, which names any stored template that is faulty.
4. The server stores the templates that wait under the receipt's id, if the same credential brings it.
"""

from collections.abc import Iterable, Iterator

from veilmatch.shared.errors import Reason, RefusedError
from veilmatch.shared.protocol import results
from veilmatch.shared.protocol.parties import Client, KeyHolder, Server
from veilmatch.shared.protocol.splitting import Joined
from veilmatch.shared.signing import open_signed
from veilmatch.v1 import keyholder_pb2 as pb
from veilmatch.v1.common_pb2 import PURPOSE_CHECK_TEMPLATES, PURPOSE_ENROLL, Claim, Signed
from veilmatch.v1.sealed_pb2 import Disclosure


def begin(
    server: Server, collection: str, credential: str, templates: Joined
) -> tuple[bytes, Iterator[pb.MaskedResult]]:
    """Returns the id that the receipt will have, and the parts of the result that checks the templates (step 1)."""
    claim = Claim(purpose=PURPOSE_ENROLL if templates.digest else PURPOSE_CHECK_TEMPLATES, collection=collection)
    header = results.new_header(server, claim, credential, templates)
    return header.result_id, results.write(server, header, results.checks(server, header, templates))


def carry(client: Client, parts: Iterable[pb.MaskedResult], disclosure: Disclosure | None = None) -> Signed:
    """Carries the checks to the key holder, and returns its receipt (step 2)."""
    requests = (pb.ApproveRequest(result=part, disclosure=None if at else disclosure) for at, part in enumerate(parts))
    return client.approve(requests).receipt


def approve(keyholder: KeyHolder, requests: Iterable[pb.ApproveRequest], credential: str) -> pb.ApproveResponse:
    """Opens the checks of the templates, and signs a receipt (step 3)."""
    opened = results.open_result(keyholder, iter(requests), credential, (PURPOSE_ENROLL, PURPOSE_CHECK_TEMPLATES))
    if opened.header.claim.purpose == PURPOSE_ENROLL:
        # Past the limit, sound templates are refused too, so that a forger cannot go on trying.
        keyholder.failures.spend(opened.header.claim, credential, count=bool(opened.faults))
        if opened.faults:
            raise RefusedError("a template is not a well-formed sample, so none was stored", Reason.PROBE_REFUSED)
    receipt = pb.Receipt(result_id=opened.header.result_id, faults=opened.faults)
    return pb.ApproveResponse(receipt=keyholder.signer.sign(receipt))


def read_receipt(signed: Signed, keyholder_keys: Iterable[bytes]) -> pb.Receipt:
    """Returns the receipt, or raises unless the key holder signed it (step 4)."""
    if (receipt := open_signed(signed, pb.Receipt, keyholder_keys)) is None:
        raise RefusedError(
            "encrypted templates need this key holder's receipt, and it is missing or altered", Reason.RESULT_INVALID
        )
    return receipt

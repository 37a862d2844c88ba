"""Inspection: are the stored templates well formed? Nobody can tell that from a ciphertext when it is enrolled.

1. The server makes for some templates the checks that a probe gets, and signs them for an administrator's credential.
   It tells the client whose each template is.
2. The key holder opens the result as `results` says. It learns each template's squared length, with noise, and not
   whose it is. It answers with a verdict on each, and holds none of them against the caller.
3. The client learns which templates are too long, and which are otherwise malformed.
"""

from collections.abc import Sequence

import numpy as np

from veilmatch.shared.encryption import checks
from veilmatch.shared.encryption.formats import Product
from veilmatch.shared.encryption.lanes import Layout
from veilmatch.shared.errors import Reason, RefusedError
from veilmatch.shared.protocol import results
from veilmatch.shared.protocol.parties import Client, KeyHolder, Server
from veilmatch.v1 import keyholder_pb2 as pb
from veilmatch.v1.common_pb2 import PURPOSE_CHECK_TEMPLATES, Claim
from veilmatch.v1.maintenance_pb2 import CheckTemplatesResponse, Owner


def answer(
    server: Server, collection: str, credential: str, layout: Layout, products: Sequence[Product], owners: list[Owner]
) -> CheckTemplatesResponse:
    """Step 1."""
    header = results.new_header(Claim(purpose=PURPOSE_CHECK_TEMPLATES, collection=collection), credential, layout, 0)
    header.templates = len(owners)
    return CheckTemplatesResponse(result=results.sign(server, header, products), owners=owners)


def inspect(keyholder: KeyHolder, request: pb.InspectRequest, credential: str) -> pb.InspectResponse:
    """Step 2."""
    header, products = results.read(keyholder, request.result, "Inspect")
    results.spend(keyholder, header.result_id, header, credential)
    opened = ((each, keyholder.keys.decrypt(each.key_id, each.coefficients, each.shape)) for each, _ in products)
    sound, too_long = checks.judge_templates(results.layout_of(header), header.templates, opened)
    faults = np.select([sound, too_long], [pb.FAULT_UNSPECIFIED, pb.FAULT_TOO_LONG], pb.FAULT_MALFORMED)
    return pb.InspectResponse(faults=faults.tolist())


def conclude(client: Client, response: CheckTemplatesResponse) -> list[tuple[Owner, str]]:
    """Step 3. Returns the owner of each faulty template, with 'too long' or 'malformed'."""
    faults = client.inspect(pb.InspectRequest(result=response.result)).faults
    if len(faults) != len(response.owners):
        raise RefusedError("the key holder's answer does not fit the server's", Reason.RESULT_INVALID)
    found = zip(response.owners, faults, strict=True)
    return [(owner, "too long" if fault == pb.FAULT_TOO_LONG else "malformed") for owner, fault in found if fault]

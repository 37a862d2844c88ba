"""Search: which of a collection's subjects is this probe?

1. The client sends a protected probe. An encrypted one is sent whole, and also in pieces for packed blocks.
2. The server counts the attempt, and the search, against the credential.
3. If the probe is hashed, the server ranks the subjects and signs the decision. It learns every score.
   If the probe is encrypted, the server streams a result in numbered parts: the probe's checks, one masked product for
   each block, and an empty last part. It learns nothing. Whose each score is travels under the link key.
4. The client passes the parts on to the key holder, which opens them as `results` says, ranks the subjects and signs
   the decision. It learns every pseudonym with its score, and neither probe nor template.
5. The client checks the decision, as `decisions` says. It learns who was found, and roughly how large the gallery is.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from veilmatch.shared import limits
from veilmatch.shared.arrays import Floats, Integers
from veilmatch.shared.encryption.checks import scores_of
from veilmatch.shared.encryption.formats import Ciphertext, Product, PublicKey
from veilmatch.shared.encryption.lanes import Layout
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.protocol import decisions, results
from veilmatch.shared.protocol.parties import Client, KeyHolder, Server
from veilmatch.shared.protocol.protection import Encrypted, Protection
from veilmatch.shared.ranking import Ranking
from veilmatch.v1 import query_pb2 as pb
from veilmatch.v1.common_pb2 import PURPOSE_IDENTIFY, Claim, CollectionRef, Decision, Signed
from veilmatch.v1.keyholder_pb2 import MaskedResult, RankRequest, RankResponse

Part = tuple[Sequence[Product], Sequence[bytes]]
"""The checks of a probe, or the products of a few blocks, each with its `results.roster`."""


def ask(protection: Protection, code: Integers, where: CollectionRef, nonce: bytes, limit: int) -> pb.IdentifyRequest:
    """Step 1."""
    request = protection.write_search(code)
    request.MergeFrom(pb.IdentifyRequest(collection=where, nonce=nonce, limit=limit))
    return request


def admit(server: Server, request: pb.IdentifyRequest, credential: str) -> None:
    """Step 2."""
    limits.check_range("the number of candidates", request.limit, limits.CANDIDATES)
    server.attempts.spend(_claim(request), credential)


def answer_hashed(
    server: Server,
    request: pb.IdentifyRequest,
    credential: str,
    threshold: float,
    scores: Iterable[tuple[Sequence[bytes], Floats]],
) -> Iterator[pb.Outcome]:
    """Step 3, for a hashed probe."""
    ranking = Ranking(threshold, request.limit)
    for pseudonyms, some in scores:
        ranking.add(pseudonyms, some)
    yield pb.Outcome(decision=decisions.sign_search(server, _claim(request), credential, ranking))


def read_probes(request: pb.IdentifyRequest, protection: Encrypted) -> dict[tuple[PublicKey, bool], list[Ciphertext]]:
    """Returns the probe's ciphertexts by their key, and by whether they are for packed blocks."""
    protection.check_probe_count(len(request.encrypted_probes))
    probes, count = {}, protection.layout.piece_count
    for key, message in zip(protection.keys, request.encrypted_probes, strict=True):
        if len(message.pieces) != count:
            raise InvalidInputError(f"the probe needs {count} pieces, not {len(message.pieces):,}")
        probes[key, True] = [protection.read_ciphertext(piece, key) for piece in message.pieces]
        probes[key, False] = [protection.read_ciphertext(message.whole, key)]
    return probes


def answer_encrypted(
    server: Server,
    request: pb.IdentifyRequest,
    credential: str,
    threshold: float,
    layout: Layout,
    parts: Iterable[Part],
) -> Iterator[pb.Outcome]:
    """Step 3, for an encrypted probe."""
    header = results.new_header(_claim(request), credential, layout, threshold)
    header.limit, header.more = request.limit, True
    for products, rosters in parts:
        yield pb.Outcome(result=results.sign(server, header, products, rosters))
        header.part += 1
    header.more = False
    yield pb.Outcome(result=results.sign(server, header, []))


def rank(keyholder: KeyHolder, requests: Iterable[RankRequest], credential: str) -> RankResponse:
    """Step 4."""
    parts = (request.result for request in requests)
    header = results.read_header(first := next(parts, MaskedResult()), keyholder.peer_keys)
    ranking, layout = Ranking(header.threshold, header.limit), results.layout_of(header)
    results.open_parts(
        keyholder,
        chain([first], parts),
        credential,
        "Rank",
        lambda whose, sums: ranking.add(whose, scores_of(layout, sums)),
    )
    return RankResponse(decision=decisions.sign_search(keyholder, header.claim, credential, ranking))


def conclude(
    client: Client, request: pb.IdentifyRequest, protection: Protection, outcomes: Iterator[pb.Outcome]
) -> tuple[Decision, Signed]:
    """The client's part of steps 4 and 5. Each part goes on to the key holder as soon as it has come."""
    first = next(outcomes, pb.Outcome())
    parts = (RankRequest(result=each.result) for each in chain([first], outcomes))
    signed, keys = protection.decision(client, first.decision, lambda: client.rank(parts).decision)
    return decisions.read_as_client(signed, keys, _claim(request))


def _claim(request: pb.IdentifyRequest) -> Claim:
    return Claim(purpose=PURPOSE_IDENTIFY, collection=request.collection.name, nonce=limits.check_nonce(request.nonce))

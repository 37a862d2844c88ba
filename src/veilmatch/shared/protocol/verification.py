"""Verification: is this probe the claimed subject, or a member of the claimed group?

1. The client sends the claim and a protected probe.
2. The server counts the attempt. It learns who is claimed, and when.
3. If the probe is hashed, the server scores it and signs the decision. It learns the score.
   If the probe is encrypted, the server multiplies it with the templates, and signs the masked products for the
   client's credential. It learns nothing more.
4. The client takes that result to the key holder, which opens it as `results` says and signs the decision. It learns
   the claim and the outcome, and neither probe nor template. If the client asked for a blind decision, this step is
   done as `blind` says. If it did not, the key holder also learns the score against each template.
5. The client checks the decision, as `decisions` says.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from veilmatch.shared import limits
from veilmatch.shared.arrays import Integers
from veilmatch.shared.encryption.checks import scores_of
from veilmatch.shared.encryption.formats import PublicKey, Row
from veilmatch.shared.errors import Reason, RefusedError
from veilmatch.shared.protocol import blind, decisions, results
from veilmatch.shared.protocol.parties import Client, KeyHolder, Server
from veilmatch.shared.protocol.protection import Encrypted, Hashed, Protection
from veilmatch.v1 import common_pb2, keyholder_pb2
from veilmatch.v1 import query_pb2 as pb

Request = pb.VerifySubjectRequest | pb.VerifyMemberRequest


def ask(client: Client, request: Request, protection: Protection, code: Integers, key_id: bytes) -> None:
    """Step 1: puts the probe into a request that has the claim."""
    request.probe.CopyFrom(protection.write(code, key_id))
    request.blind = protection.blind(client)
    if isinstance(request, pb.VerifySubjectRequest) and (earlier := protection.write_earlier(code)):
        request.earlier_probe.CopyFrom(earlier)


def admit(server: Server, request: Request, credential: str) -> None:
    """Step 2. It comes before anything is looked up, so that asking for unknown subjects is limited too."""
    server.attempts.spend(_claim(request), credential)


@dataclass(frozen=True)
class HashedReference:
    """What is stored of a subject or a group, as a function that scores a probe."""

    protection: Hashed
    threshold: float
    score: Callable[[Integers], float]

    def answer(self, server: Server, request: Request, credential: str) -> pb.Outcome:
        """Step 3, for a hashed probe."""
        score = float(self.score(self.protection.read(request.probe)))
        decision = decisions.sign_verification(server, _claim(request), credential, score, self.threshold)
        return pb.Outcome(decision=decision)


@dataclass(frozen=True)
class EncryptedReference:
    """What is stored of a subject or a group, as the ciphertexts under each key."""

    protection: Encrypted
    threshold: float
    rows: Mapping[PublicKey, Sequence[Row]]

    def answer(self, server: Server, request: Request, credential: str) -> pb.Outcome:
        """Step 3, for an encrypted probe."""
        if server.require_blind and not request.blind:
            raise RefusedError(
                "this server makes blind decisions only; upgrade the client, and unset the key holder's reveal_scores",
                Reason.NOT_ALLOWED,
            )
        protection, layout = self.protection, self.protection.layout
        probes = {protection.keys[0]: protection.read(request.probe)}
        if isinstance(request, pb.VerifySubjectRequest):
            protection.check_probe_count(1 + request.HasField("earlier_probe"))
            probes |= {key: protection.read_ciphertext(request.earlier_probe, key) for key in protection.keys[1:]}
        products = [each for key, rows in self.rows.items() for each in server.match(key, layout, probes[key], rows)]
        header = results.new_header(_claim(request), credential, layout, self.threshold)
        if request.blind:
            return blind.answer(server, header, products)
        return pb.Outcome(result=results.sign(server, header, products), reveals_scores=server.reveal_scores)


Reference = HashedReference | EncryptedReference


def decide(keyholder: KeyHolder, request: keyholder_pb2.DecideRequest, credential: str) -> keyholder_pb2.DecideResponse:
    """Step 4, unless it is blind. The best score counts, and an empty group matches nobody."""
    sums: list[float] = []
    header = results.open_parts(keyholder, [request.result], credential, "Decide", lambda _, more: sums.extend(more))
    best = float(scores_of(results.layout_of(header), np.array(sums)).max(initial=-np.inf))
    decision = decisions.sign_verification(keyholder, header.claim, credential, best, header.threshold)
    return keyholder_pb2.DecideResponse(decision=decision)


def conclude(
    client: Client, request: Request, protection: Protection, outcome: pb.Outcome
) -> tuple[common_pb2.Decision, common_pb2.Signed]:
    """The client's part of steps 4 and 5."""
    signed, keys = protection.decision(client, outcome.decision, lambda: _carry(client, outcome))
    return decisions.read_as_client(signed, keys, _claim(request))


def _carry(client: Client, outcome: pb.Outcome) -> common_pb2.Signed:
    if digest := results.read_header(outcome.result, client.server_keys).pass_digest:
        return blind.carry(client, outcome, digest)
    if not outcome.reveals_scores:
        warnings.warn(
            "this decision is not blind, so the key holder sees the scores: it has reveal_scores set although the "
            "server has not, or one of them is of an earlier release",
            stacklevel=1,
        )
    return client.decide(keyholder_pb2.DecideRequest(result=outcome.result)).decision


def _claim(request: Request) -> common_pb2.Claim:
    of_subject = isinstance(request, pb.VerifySubjectRequest)
    return common_pb2.Claim(
        purpose=common_pb2.PURPOSE_VERIFY_SUBJECT if of_subject else common_pb2.PURPOSE_VERIFY_MEMBER,
        collection=request.collection.name,
        pseudonym=request.pseudonym,
        nonce=limits.check_nonce(request.nonce),
    )

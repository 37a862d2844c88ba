"""What the services refuse from a client that skips the SDK's checks. Each time, they go on working."""

import os

import grpc
import numpy as np
import pytest

from tests.deployments import Raw
from veilmatch import InvalidInputError, NotFoundError, RefusedError
from veilmatch.client.profile import Profile
from veilmatch.server.folder import ServerKeys
from veilmatch.shared.encryption.formats import PLAIN_MODULUS, SLOTS
from veilmatch.shared.schemes.quantised import quantise
from veilmatch.shared.signing import Signer
from veilmatch.shared.vectors import unit
from veilmatch.v1 import common_pb2, enrollment_pb2, keyholder_pb2

FACE = np.random.default_rng(0).normal(size=64)


@pytest.fixture
def raw(client, name):
    collection = client.create_collection(name, scheme="he", dimension=64, threshold=0.5)
    collection.enroll("ann", FACE)
    yield Raw(collection)
    assert collection.verify("ann", FACE)


@pytest.mark.parametrize(
    ("field", "change", "error", "cause"),
    [
        ("coefficients", lambda good: good[:-1], InvalidInputError, "truncated"),
        ("coefficients", lambda good: good + good, InvalidInputError, "oversized"),
        ("coefficients", lambda good: good * 90, InvalidInputError, "oversized"),
        ("coefficients", lambda good: os.urandom(len(good)), InvalidInputError, "malformed"),
        ("key_id", lambda good: bytes(16), RefusedError, "key id"),
        ("suite", lambda good: common_pb2.SUITE_BFV_8192, RefusedError, "key id"),
        ("suite", lambda good: 99, InvalidInputError, "suite"),
    ],
)
def test_bad_ciphertexts(raw, field, change, error, cause):
    code = raw.code("ann", FACE)
    setattr(code.ciphertext, field, change(getattr(code.ciphertext, field)))
    with pytest.raises(error, match=cause):
        raw.query("ann", code)
    templates = [raw.code("bob", FACE), code]
    request = enrollment_pb2.EnrollRequest(
        request_id=os.urandom(16), collection=raw.reference, pseudonym=raw.pseudonym("bob"), templates=templates
    )
    with pytest.raises(error, match=cause):
        raw.enrollment("Enroll", request)
    assert raw.collection.subjects() == {"ann": 1}


def test_a_code_of_the_wrong_form(raw):
    with pytest.raises(InvalidInputError, match="encrypted code is expected"):
        raw.query("ann", common_pb2.ProtectedCode(symbols=bytes(128)))


def test_a_hashed_code_under_another_key_or_of_another_length(client, name):
    raw = Raw(client.create_collection(name, scheme="biohash", dimension=64, threshold=0.5))
    raw.collection.enroll("ann", FACE)
    code = raw.code("ann", FACE)
    with pytest.raises(InvalidInputError, match="takes 128 bytes"):
        raw.query("ann", common_pb2.ProtectedCode(key_id=code.key_id, symbols=code.symbols[1:]))
    raw.collection.enroll("ann", FACE, replace=True)
    with pytest.raises(RefusedError, match="key id"):
        raw.query("ann", code)
    code.key_id = raw.code("ann", FACE).key_id
    assert not common_pb2.Decision.FromString(raw.query("ann", code).decision.body).accepted


def test_scaled_and_random_probes_share_one_message(raw, rng):
    scaled = raw.protector.scheme.layout.spread(3 * quantise(unit(FACE[None]))[0])
    messages = set()
    for slots in (scaled, rng.integers(PLAIN_MODULUS, size=SLOTS)):
        with pytest.raises(RefusedError) as refusal:
            raw.decide(raw.query("ann", raw.encrypted(slots)).result)
        messages.add((str(refusal.value), refusal.value.reason))
    assert messages == {("the probe is not a well-formed encrypted sample", "PROBE_REFUSED")}


def test_a_result_opens_once(raw):
    result = raw.query("ann", raw.code("ann", FACE)).result
    assert raw.decide(result).accepted
    with pytest.raises(RefusedError, match="replayed"):
        raw.decide(result)


def test_an_altered_result_is_refused_and_does_not_spend_the_real_one(raw):
    refused, accepted = (raw.query("ann", raw.code("ann", face)).result for face in (-FACE, FACE))
    header = keyholder_pb2.ResultHeader.FromString(refused.header.body)
    header.threshold = -1
    lowered = common_pb2.Signed(body=header.SerializeToString(), signature=refused.header.signature)
    for altered in (
        keyholder_pb2.MaskedResult(header=lowered, products=refused.products),
        keyholder_pb2.MaskedResult(header=refused.header, products=[refused.products[0], accepted.products[0]]),
        keyholder_pb2.MaskedResult(header=refused.header, products=refused.products[::-1]),
        keyholder_pb2.MaskedResult(header=refused.header, products=refused.products[:1]),
        keyholder_pb2.MaskedResult(),
    ):
        with pytest.raises(RefusedError, match="altered"):
            raw.decide(altered)
    assert not raw.decide(refused).accepted


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("expires_at", 1_700_000_000, "expired"),
        ("credential", "other", "another credential"),
    ],
)
def test_a_genuine_result_that_is_not_for_here_and_now(raw, deployment, field, value, cause):
    result = raw.query("ann", raw.code("ann", FACE)).result
    header = keyholder_pb2.ResultHeader.FromString(result.header.body)
    setattr(header, field, value)
    result.header.CopyFrom(Signer(ServerKeys.load(deployment.folder / "server").signing_key).sign(header))
    with pytest.raises(RefusedError, match=cause):
        raw.decide(result)


def test_a_stale_handle_cannot_write_into_a_new_collection_of_its_name(client, name):
    stale = client.create_collection(name, dimension=64, threshold=0.5)
    client.delete_collection(name)
    with pytest.raises(NotFoundError, match="no collection"):
        stale.verify("ann", FACE)
    fresh = client.create_collection(name, dimension=64, threshold=0.5)
    with pytest.raises(RefusedError, match="made again"):
        stale.enroll("ann", FACE)
    assert fresh.subjects() == {}


def test_there_is_no_plaintext_port(deployment):
    with grpc.insecure_channel(Profile.load(deployment.profile).services.server.address) as channel:
        with pytest.raises(grpc.RpcError) as failure:
            channel.unary_unary("/veilmatch.v1.EnrollmentService/ListCollections")(b"", timeout=10)
        assert failure.value.code() == grpc.StatusCode.UNAVAILABLE

"""What the services refuse from a client that skips the SDK's checks. Each time, they go on working."""

import copy
import os
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import grpc
import numpy as np
import pytest

from tests.deployments import Raw
from veilmatch import InvalidInputError, NotFoundError, RefusedError
from veilmatch.client.profile import Profile
from veilmatch.server.folder import ServerKeys
from veilmatch.shared.encryption.formats import PLAIN_MODULUS, Suite
from veilmatch.shared.signing import Signer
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
        ("ciphertexts", lambda good: [good[0][:-1]], InvalidInputError, "truncated"),
        ("ciphertexts", lambda good: [good[0] * 2], InvalidInputError, "oversized"),
        ("ciphertexts", lambda good: [good[0] * 90], InvalidInputError, "oversized"),
        ("ciphertexts", lambda good: [os.urandom(len(good[0]))], InvalidInputError, "malformed"),
        ("ciphertexts", lambda good: [bytes(len(good[0]))], InvalidInputError, "hides nothing"),
        ("ciphertexts", lambda good: [], InvalidInputError, "exactly 1 ciphertexts"),
        ("ciphertexts", lambda good: [*good, *good], InvalidInputError, "exactly 1 ciphertexts"),
        ("key_ids", lambda good: [bytes(16)], RefusedError, "key id"),
        ("key_ids", lambda good: [*good, *good], RefusedError, "key id"),
        ("rest", lambda good: good[:-1], InvalidInputError, "a share needs 64 values"),
        ("rest", lambda good: b"\xff" * len(good), InvalidInputError, "below the plain modulus"),
        ("sealed", lambda good: [{}], RefusedError, "sealed sample"),
    ],
)
def test_bad_ciphertexts(raw, field, change, error, cause):
    code = raw.code("ann", FACE)
    changed = type(code.split)(**{field: change(getattr(code.split, field))})
    code.split.ClearField(field)
    code.split.MergeFrom(changed)
    for send in (partial(raw.query, "ann"), raw.search, partial(raw.submit, raw.pseudonym("bob"))):
        with pytest.raises(error, match=cause):
            send(code)


def test_a_probe_under_the_key_of_another_suite(raw):
    with pytest.raises(RefusedError, match="key id"):
        raw.query("ann", raw.encrypted(raw.values(FACE), keys=raw.session.public_keys(Suite.BFV)))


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
    assert not raw.decide(raw.query("ann", code)).accepted


def test_scaled_and_random_probes_share_one_message(raw, rng):
    messages = set()
    for values in (3 * raw.values(FACE), rng.integers(PLAIN_MODULUS, size=64)):
        with pytest.raises(RefusedError) as refusal:
            raw.decide(raw.query("ann", raw.encrypted(values)))
        messages.add((str(refusal.value), refusal.value.reason))
    assert messages == {("the probe is not a well-formed sample: its length is wrong", "PROBE_REFUSED")}


def test_a_result_opens_once_and_so_does_a_probe(raw):
    asked = raw.query("ann", code := raw.code("ann", FACE))
    assert raw.decide(asked).accepted
    for again in (asked, raw.query("ann", code), raw.search(code)):
        with pytest.raises(RefusedError, match="replayed"):
            raw.decide(again)


def with_result(asked, **fields):
    changed = copy.deepcopy(asked)
    for name in fields:
        changed.result.ClearField(name)
    changed.result.MergeFrom(keyholder_pb2.MaskedResult(**fields))
    return changed


def test_an_altered_header_or_disclosure_is_refused_and_does_not_spend_the_real_result(raw):
    refused, accepted = (raw.query("ann", raw.code("ann", face)) for face in (-FACE, FACE))
    header = keyholder_pb2.ResultHeader.FromString(refused.result.header.body)
    header.pass_digest = bytes(32)
    changed = common_pb2.Signed(body=header.SerializeToString(), signature=refused.result.header.signature)
    for altered, cause in (
        (with_result(refused, header=changed), "altered"),
        (with_result(refused, header=None), "altered"),
        (replace(refused, disclosure=accepted.disclosure), "not the encryption"),
    ):
        with pytest.raises(RefusedError, match=cause):
            raw.decide(altered)
    assert not raw.decide(refused).accepted


def test_altered_products_are_refused(raw):
    accepted = raw.query("ann", raw.code("ann", FACE)).result.products
    for change in (lambda own: [own[0], accepted[1]], lambda own: own[::-1], lambda own: own[:1]):
        asked = raw.query("ann", raw.code("ann", -FACE))
        with pytest.raises(RefusedError, match="altered"):
            raw.decide(with_result(asked, products=change(asked.result.products)))


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("expires_at", 1_700_000_000, "expired"),
        ("credential", "other", "another credential"),
    ],
)
def test_a_genuine_result_that_is_not_for_here_and_now(raw, deployment, field, value, cause):
    result = (asked := raw.query("ann", raw.code("ann", FACE))).result
    header = keyholder_pb2.ResultHeader.FromString(result.header.body)
    setattr(header, field, value)
    result.header.CopyFrom(Signer(ServerKeys.load(deployment.folder / "server").signing_key).sign(header))
    with pytest.raises(RefusedError, match=cause):
        raw.decide(asked)


@pytest.mark.filterwarnings("ignore:.* members are so few")
@pytest.mark.parametrize("scheme", ["he", "he-bfv", "biohash+he", "biohash"])
def test_only_a_collection_in_the_clear_takes_a_threshold_below_0(client, name, scheme):
    raw = Raw(client.create_collection(name, scheme=scheme, dimension=64, threshold=0, force=True))
    message = raw.enrollment("GetCollection", enrollment_pb2.GetCollectionRequest(name=name)).collection
    for number, (threshold, for_search) in enumerate([(-0.01, [0] * 25), (0, [0] * 24 + [-0.01])]):
        message.name, message.id = f"{name}-{number}", os.urandom(16)
        message.threshold, message.search_thresholds[:] = threshold, for_search
        update = {"collection": raw.reference, "threshold": threshold, "search_thresholds": for_search}
        for method, fields in (("CreateCollection", {"collection": message}), ("UpdateCollection", update)):
            with nullcontext() if scheme == "biohash" else pytest.raises(InvalidInputError, match="0 or more"):
                raw.enrollment(method, getattr(enrollment_pb2, f"{method}Request")(request_id=os.urandom(16), **fields))


@pytest.mark.filterwarnings("ignore:.* members are so few")
@pytest.mark.parametrize("method", ["exact", "dense"])
def test_an_encrypted_group_takes_no_threshold_below_0(raw, method, rng):
    group = raw.collection.create_group(
        "g", rng.normal(size=(3, 64)), cohort=rng.normal(size=(400, 64)), method=method, false_positive_rate=0.05
    )
    message, common = copy.deepcopy(group._state.message), {"request_id": os.urandom(16), "collection": raw.reference}
    message.thresholds[-1] = -0.01
    update = enrollment_pb2.UpdateGroupRequest(
        pseudonym=message.pseudonym, key_id=message.key_id, thresholds=message.thresholds, **common
    )
    message.pseudonym = bytes(16)
    for call in (("UpdateGroup", update), ("CreateGroup", enrollment_pb2.CreateGroupRequest(group=message, **common))):
        with pytest.raises(InvalidInputError, match="0 or more"):
            raw.enrollment(*call)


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

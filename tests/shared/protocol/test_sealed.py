import base64
import dataclasses
import os
import time

import numpy as np
import pytest

from tests.shared.encryption.reference import decrypted, is_uniform, keys, random_codes
from tests.shared.encryption.test_checks import WRAPPING
from tests.shared.protocol.parties import KINDS, MEMBER, SEARCH, STAFF, SUBJECT, World, later
from veilmatch import InvalidInputError, Key, RefusedError, VeilmatchError
from veilmatch.shared.encryption.formats import PLAIN_MODULUS, SUITES, Suite
from veilmatch.shared.encryption.lanes import SCALE, Layout, centred
from veilmatch.shared.protocol import sealed
from veilmatch.shared.protocol.splitting import Shares
from veilmatch.shared.schemes.quantised import quantise
from veilmatch.shared.signing import Signer
from veilmatch.shared.vectors import Preprocessing, unit
from veilmatch.v1 import common_pb2, sealed_pb2

WIDTH = 128
LAYOUT = Layout(WIDTH, signs=False)
ANN, BOB = random_codes(LAYOUT, 2)
SEALED_BY_0_2 = (
    "CjEKEAAAAAAAAAAAAAAAAAAAAAAQARoDYW5uKhAAAAAAAAAAAAAAAAAAAAAAMICkp9oGEkShiAyFonh1_OX91NJ9U6VZWhqEiKpGTduVo73RaCdm"
    "aaP9Z41LpvJDF4GCx7MkQQ0yWZmPQSxwVp_cti7_wnD810PK9hpEnzRcTXueTTqJGVtG-gZGyxN1xgsIk3veBlAQz9dlMgxPfSwo3rTRSA7Kx2uL"
    "DNZB6BgfErdn8RyUp7SVoeXy7eLswcw"
)
"""The code (200, −150, 0, 1), as release 0.2 sealed it to the keys below. It expires at 1,800,000,000."""


class Sealing(World):
    def __init__(self, *pairs, **options):
        super().__init__(*pairs, **options)
        self.collection_key = Key(b"c" * 32)
        self.server = dataclasses.replace(self.server, share_secret=lambda: Key(b"s" * 32))

    def terms(self, kind=SUBJECT):
        """With no kind of query, they are an enrolment's."""
        purpose = {SUBJECT: "VERIFY_SUBJECT", MEMBER: "VERIFY_MEMBER", SEARCH: "IDENTIFY", None: "ENROLL"}[kind]
        return sealed_pb2.Terms(
            collection_id=STAFF["id"],
            purpose=f"PURPOSE_{purpose}",
            pseudonym=b"ann" * (kind is not SEARCH),
            key_id=b"group" * (kind is MEMBER),
            nonce=bytes(16),
        )

    def challenge(self, kind=SUBJECT, preprocessing=None):
        purpose, server_key = {SEARCH: "identify", None: "enroll"}.get(kind, "verify"), sealed.share_key(self.server)
        preprocessing = preprocessing or Preprocessing.identity(WIDTH)
        return sealed.challenge(purpose, self.terms(kind), self.collection_key, server_key, preprocessing, b"")

    def seal(self, code, kind=SUBJECT, **changes):
        return sealed.seal_code(code, self.challenge(kind).model_copy(update=changes), self.client.server_keys)

    def open(self, *texts, kind=SUBJECT, width=WIDTH):
        opened = [sealed.open_as_client(text, self.collection_key, self.terms(kind), width) for text in texts]
        return Shares(np.array([pad for pad, _ in opened]), sealed=[share for _, share in opened])

    def query(self, shares, kind=SUBJECT, layout=LAYOUT, **changes):
        fields = {"nonce": bytes(16), "probe": {"key_id": self.terms(kind).key_id}} | changes
        return self.ask(shares, kind, layout, **fields)

    def sealed_query(self, code, kind=SUBJECT):
        return self.query(self.open(self.seal(code, kind), kind=kind), kind)

    def sealed_enrolment(self, *codes):
        shares = self.open(*(self.seal(code, None) for code in codes), kind=None)
        return self.enrol(shares, LAYOUT.singly(len(codes)), self.terms(None))

    def rest(self, shares):
        return sealed.spend_shares(self.server, shares.sealed, self.terms(), LAYOUT.singly(len(shares.sealed)))


@pytest.fixture
def world():
    return Sealing()


def refusal(call, *arguments, **options):
    with pytest.raises(RefusedError) as caught:
        call(*arguments, **options)
    return f"{caught.value.reason}: {caught.value}"


@KINDS
@pytest.mark.parametrize("suite", SUITES)
def test_a_sealed_probe_of_a_sealed_template_is_decided_at_numpys_score(suite, kind):
    world, probe = Sealing(keys(suite), keys(suite, 1)), BOB * np.sign(ANN @ BOB)
    blocks, score = [world.sealed_enrolment(ANN)], ANN @ probe / SCALE**2
    decided = [world.conclude(world.sealed_query(probe, kind), blocks, at) for at in (score, score + 1e-9)]
    assert [each.accepted for each in decided] == [True, False]


def test_a_device_preprocesses_and_quantises_its_embedding(world, rng):
    mean, matrix = rng.integers(-4, 5, WIDTH) / 64, rng.integers(-4, 5, (WIDTH, WIDTH)) / 4
    preprocessing, embedding = Preprocessing(mean, matrix), unit(rng.normal(size=(1, WIDTH)))
    shares = world.open(sealed.seal(embedding[0], world.challenge(SUBJECT, preprocessing), world.client.server_keys))
    assert np.array_equal(centred(shares.pads + world.rest(shares)), quantise(preprocessing.apply(embedding)))


def test_a_sample_that_a_device_of_release_0_2_sealed_gets_its_exact_score():
    world, layout = Sealing(server_reveals=True, keyholder_reveals=True), Layout(4, signs=False)
    with later(1_800_000_000 - 100 - time.time()):
        query = world.query(world.open(SEALED_BY_0_2, width=4), SUBJECT, layout)
        decision = world.conclude(query, [world.block(np.array([[170, -183, 7, 2]]), layout.singly())])
    assert (decision.accepted, decision.score) == (True, (200 * 170 + 150 * 183 + 2) / SCALE**2)


def test_each_share_alone_is_uniform_and_takes_688_bytes(world):
    shares = world.open(*(world.seal(ANN) for _ in range(16)))
    rests = world.rest(shares)
    assert not ((shares.pads + rests - ANN) % PLAIN_MODULUS).any()
    assert all(map(is_uniform, (shares.pads, rests, np.diff(rests, axis=0))))
    assert {len(share.sealed) for share in shares.sealed} == {688}


def test_neither_party_can_open_the_others_share(world):
    sample = sealed.parse(world.seal(ANN))
    for share, key, role in (
        (sample.server_share, world.collection_key, "server"),
        (sample.server_share, world.server.link_keys[b"link"], "server"),
        (sample.client_share, world.server.share_secret(), "client"),
    ):
        share = sealed_pb2.Share(terms=sample.terms, sealed=share)
        assert "does not open" in refusal(sealed._open_share, share, key, role, sample.terms, WIDTH)


def test_the_server_holds_a_dishonest_client_to_the_terms(world):
    shares = world.open(world.seal(ANN))
    for changes, words in (
        ({"pseudonym": b"bob"}, "another subject"),
        ({"nonce": os.urandom(16)}, "another nonce"),
        ({"collection": {"name": "staff", "id": os.urandom(16)}}, "another collection"),
        ({"probe": {"key_id": b"group"}}, "another version of the group"),
        ({"kind": MEMBER}, "another purpose"),
    ):
        assert words in refusal(world.answer, world.query(shares, **changes), [])
    narrow = dataclasses.replace(shares, pads=shares.pads[:, :64])
    assert "another dimension" in refusal(world.answer, world.query(narrow, layout=Layout(64, False)), [])
    relabelled = world.query(shares, pseudonym=b"bob")
    relabelled.request.encrypted_probe.sealed[0].terms.pseudonym = b"bob"
    assert "altered" in refusal(world.answer, relabelled, [])
    assert "another purpose" in refusal(world.enrol, shares, LAYOUT.singly(), world.terms(None))
    with pytest.raises(InvalidInputError, match="nonce"):
        world.answer(world.query(shares, nonce=b""), [])
    assert not world.server.spend_share


def test_a_share_serves_once_whatever_pad_comes_with_it(world):
    world.answer(world.query(shares := world.open(world.seal(ANN))), [])
    moved = dataclasses.replace(shares, pads=(shares.pads + 1) % PLAIN_MODULUS)
    assert refusal(world.answer, world.query(moved), []).startswith("RESULT_REPLAYED")
    twice = world.open(*[world.seal(ANN, None)] * 2, kind=None)
    assert refusal(world.enrol, twice, LAYOUT.singly(2), world.terms(None)).startswith("RESULT_REPLAYED")


def test_a_share_is_not_spent_on_a_probe_under_a_stale_key(world):
    query, world.keys = world.sealed_query(ANN), [keys(Suite.BGV, 1)[0]]
    assert refusal(world.answer, query, []).startswith("KEY_MISMATCH")
    assert not world.server.spend_share


def test_the_server_caps_the_expiry_and_keeps_to_it(world):
    lasting, brief = (world.query(world.open(world.seal(ANN, expires_at=int(time.time()) + n))) for n in (320, 60))
    assert "would last over 300 seconds" in refusal(world.answer, lasting, [])
    with later(61):
        assert refusal(world.answer, brief, []).startswith("RESULT_EXPIRED")


def test_no_byte_of_a_sample_can_be_changed(world):
    content = base64.urlsafe_b64decode(world.seal(ANN) + "==")
    for at in [*range(120), *range(120, len(content), 37), len(content) - 1]:
        text = base64.urlsafe_b64encode(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]).decode()
        with pytest.raises(VeilmatchError):
            world.rest(world.open(text))
    assert not world.server.spend_share


def test_a_device_takes_no_key_that_the_server_did_not_sign(world):
    own, signed = sealed_pb2.ShareKey(public_key=os.urandom(32)), sealed.share_key(world.server)
    for forged in (
        Signer(os.urandom(32)).sign(own),
        world.keyholder.signer.sign(own),
        common_pb2.Signed(body=own.SerializeToString(), signature=signed.signature),
        world.server.signer.sign(common_pb2.Candidate(pseudonym=own.public_key)),
    ):
        assert "did not sign" in refusal(world.seal, ANN, server_key=forged.SerializeToString())


@pytest.mark.parametrize(
    "code",
    [2 * ANN, ANN // 2, 0 * ANN, np.pad(WRAPPING, (0, 125)), np.random.default_rng(1).integers(2**39, size=WIDTH)],
)
def test_a_code_of_a_wrong_length_is_a_failed_attempt_as_a_probe_and_as_a_template(world, code):
    blocks = [world.block(ANN[None], LAYOUT.singly())]
    assert refusal(world.conclude, world.sealed_query(code), blocks).startswith("PROBE_REFUSED")
    assert refusal(world.sealed_enrolment, ANN, code, BOB).startswith("PROBE_REFUSED")
    assert (world.failures.used, world.sent) == (2, [])


def test_sealed_templates_are_stored_in_every_lane(world):
    slots = [decrypted(keys(Suite.BGV)[1], each.words) for each in world.sealed_enrolment(ANN, BOB).ciphertexts]
    assert np.array_equal(centred(np.array(slots)), np.tile([ANN, BOB], LAYOUT.lanes))


def test_only_single_scaled_codes_can_be_sealed(world):
    shares = world.open(world.seal(ANN))
    for arrangement in (Layout(WIDTH, signs=True).singly(), LAYOUT.packed(1), LAYOUT.singly(2)):
        with pytest.raises(InvalidInputError, match="he and he-bfv"):
            sealed.spend_shares(world.server, shares.sealed, world.terms(), arrangement)

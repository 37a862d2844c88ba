import base64
import os
import time

import numpy as np
import pytest
from scipy import stats

from tests.shared.encryption.test_encryption import keys
from tests.shared.protocol.parties import Ledger, World
from veilmatch import InvalidInputError, Key, RefusedError, VeilmatchError
from veilmatch.shared.encryption.formats import FRESH, PLAIN_MODULUS, Suite
from veilmatch.shared.encryption.lanes import SCALE, Layout, centred
from veilmatch.shared.protocol import sealed, verification
from veilmatch.shared.protocol.protection import Encrypted, Hashed
from veilmatch.shared.schemes.quantised import quantise
from veilmatch.shared.signing import Signer
from veilmatch.shared.vectors import Preprocessing, unit
from veilmatch.v1 import common_pb2, keyholder_pb2, query_pb2, sealed_pb2

WIDTH = 128
LAYOUT, WHERE = Layout(WIDTH, signs=False), {"name": "staff", "id": bytes(16)}
ANN, BOB = quantise(unit(np.random.default_rng(0).normal(size=(2, WIDTH))))


class Sealing(World):
    def __init__(self, *pairs, **options):
        super().__init__(*pairs, **options)
        self.spent, self.collection_key = Ledger(), Key.generate()
        self.recipient = sealed.Recipient(self.server, Key.generate(), self.spent.spend)
        self.protection = Encrypted(LAYOUT, self.keys)

    def terms(self, purpose, pseudonym=b"ann"):
        return sealed_pb2.Terms(
            collection_id=WHERE["id"], purpose=sealed.PURPOSES[purpose], pseudonym=pseudonym, nonce=bytes(16)
        )

    def seal(self, code, purpose="verify", **changes):
        server_key, identity = self.recipient.share_key(), Preprocessing.identity(WIDTH)
        given = sealed.challenge(purpose, self.terms(purpose), self.collection_key, server_key, identity, b"")
        return sealed.seal_code(code, given.model_copy(update=changes), [self.server.signer.public_key])

    def open(self, text, purpose="verify"):
        return sealed.open_as_client(text, self.collection_key, self.terms(purpose), WIDTH)

    def request(self, pad, share, kind=query_pb2.VerifySubjectRequest, **changes):
        request = kind(**{"collection": WHERE, "pseudonym": b"ann", "nonce": bytes(16), "share": share} | changes)
        verification.ask(self.client, request, self.protection, pad, b"")
        return request

    def verify_sealed(self, reference, code):
        self.recipient.complete(request := self.request(*self.open(self.seal(code))), self.protection)
        return verification.conclude(self.client, request, self.protection, self.answer(reference, request))[0]

    def begin(self, *codes):
        request = sealed_pb2.BeginEnrollRequest(collection=WHERE, pseudonym=b"ann")
        for pad, share in (self.open(self.seal(code, "enroll"), "enroll") for code in codes):
            request.templates.add(pad=self.protection.write(pad).ciphertext, share=share)
        return self.recipient.begin_enroll(request, self.protection, "door")

    def approve(self, begun):
        return sealed.approve(self.keyholder, keyholder_pb2.ApproveRequest(result=begun.result), "door").receipt

    def finish(self, begun, receipt, credential="door", pseudonym=b"ann"):
        request = sealed_pb2.FinishEnrollRequest(
            collection=WHERE, pseudonym=pseudonym, pending=begun.pending, receipt=receipt
        )
        return self.recipient.finish_enroll(request, credential)


def refusal(call, *arguments, **options):
    with pytest.raises(RefusedError) as caught:
        call(*arguments, **options)
    return f"{caught.value.reason}: {caught.value}"


@pytest.mark.parametrize("suite", list(Suite))
def test_a_sealed_probe_gets_the_score_that_numpy_gives(suite):
    world = Sealing(keys(suite), reveal_scores=True)
    reference = world.reference(LAYOUT, 0.5, singles=[ANN])
    assert [world.verify_sealed(reference, code).score for code in (ANN, BOB)] == [
        ANN @ code / SCALE**2 for code in (ANN, BOB)
    ]


def test_a_blind_decision_turns_at_the_threshold():
    world, score = Sealing(), ANN @ BOB / SCALE**2
    references = (world.reference(LAYOUT, at, packed=[ANN]) for at in (score, score + 1e-9))
    assert [world.verify_sealed(each, BOB).accepted for each in references] == [True, False]


def test_each_share_alone_is_uniform_and_takes_688_bytes():
    world = Sealing()
    opened = [world.open(world.seal(ANN)) for _ in range(20)]
    pads = np.array([pad for pad, _ in opened])
    rests = np.array([world.recipient._take(share, world.terms("verify"), WIDTH) for _, share in opened])
    assert not ((pads + rests - ANN) % PLAIN_MODULUS).any()
    assert min(stats.kstest(each.ravel() / PLAIN_MODULUS, "uniform").pvalue for each in (pads, rests)) > 1e-6
    assert {len(share.sealed) for _, share in opened} == {688}


def test_neither_party_can_open_the_others_share():
    world = Sealing()
    sample = sealed_pb2.SealedSample.FromString(base64.urlsafe_b64decode(world.seal(ANN) + "=="))
    for share, key, role in (
        (sample.server_share, world.collection_key, "server"),
        (sample.server_share, world.server.link_key, "server"),
        (sample.client_share, world.recipient.key, "client"),
    ):
        share = sealed_pb2.Share(terms=sample.terms, sealed=share)
        assert "does not open" in refusal(sealed._open_share, share, key, role, sample.terms, WIDTH)


def test_the_server_holds_a_dishonest_client_to_the_terms():
    world = Sealing()
    pad, share = world.open(world.seal(ANN))
    for changes, words in (
        ({"pseudonym": b"bob"}, "another subject"),
        ({"nonce": os.urandom(16)}, "another nonce"),
        ({"collection": {"name": "staff", "id": os.urandom(16)}}, "another collection"),
        ({"kind": query_pb2.VerifyMemberRequest}, "another purpose"),
    ):
        assert words in refusal(world.recipient.complete, world.request(pad, share, **changes), world.protection)
    relabelled = world.request(pad, share, pseudonym=b"bob")
    relabelled.share.terms.pseudonym = b"bob"
    assert "altered" in refusal(world.recipient.complete, relabelled, world.protection)
    stealing = sealed_pb2.BeginEnrollRequest(collection=WHERE, pseudonym=b"ann")
    stealing.templates.add(pad=world.protection.write(pad).ciphertext, share=share)
    assert "another purpose" in refusal(world.recipient.begin_enroll, stealing, world.protection, "door")
    with pytest.raises(InvalidInputError, match="nonce"):
        world.recipient.complete(world.request(pad, share, nonce=b""), world.protection)
    world.recipient.complete(world.request(pad, share), world.protection)
    again = refusal(world.recipient.complete, world.request(pad + 1, share), world.protection)
    assert again.startswith("RESULT_REPLAYED")


def test_a_share_is_not_spent_on_a_probe_under_a_stale_key():
    world = Sealing()
    request = world.request(*world.open(world.seal(ANN)))
    stale = refusal(world.recipient.complete, request, Encrypted(LAYOUT, [keys(Suite.BFV)[0]]))
    assert (stale.partition(":")[0], world.spent.opened) == ("KEY_MISMATCH", set())


def test_the_server_caps_the_expiry_and_keeps_to_it(monkeypatch):
    world, now = Sealing(), int(time.time())
    lasting, brief = (world.request(*world.open(world.seal(ANN, expires_at=now + each))) for each in (320, 60))
    assert "would last over 300 seconds" in refusal(world.recipient.complete, lasting, world.protection)
    monkeypatch.setattr(time, "time", lambda: now + 61)
    assert refusal(world.recipient.complete, brief, world.protection).startswith("RESULT_EXPIRED")


def test_no_byte_of_a_sample_can_be_changed():
    world = Sealing()
    content = base64.urlsafe_b64decode(world.seal(ANN) + "==")
    for at in [*range(120), *range(120, len(content), 37), len(content) - 1]:
        text = base64.urlsafe_b64encode(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]).decode()
        with pytest.raises(VeilmatchError):
            world.recipient._take(world.open(text)[1], world.terms("verify"), WIDTH)
    assert not world.spent.opened


def test_a_device_takes_no_key_that_the_server_did_not_sign():
    world = Sealing()
    own, signed = sealed_pb2.ShareKey(public_key=os.urandom(32)), world.recipient.share_key()
    for forged in (
        Signer(os.urandom(32)).sign(own),
        world.keyholder.signer.sign(own),
        common_pb2.Signed(body=own.SerializeToString(), signature=signed.signature),
        world.server.signer.sign(common_pb2.Candidate(pseudonym=own.public_key)),
    ):
        assert "did not sign" in refusal(world.seal, ANN, server_key=forged.SerializeToString())


@pytest.mark.parametrize("code", [2 * ANN, ANN // 2, 0 * ANN, np.random.default_rng(1).integers(2**39, size=WIDTH)])
def test_a_scaled_or_random_code_is_a_strike_as_a_probe_and_as_a_template(code):
    world = Sealing()
    assert refusal(world.verify_sealed, world.reference(LAYOUT, 0.5, singles=[ANN]), code).startswith("PROBE_REFUSED")
    assert refusal(world.approve, world.begin(ANN, code, BOB)).startswith("PROBE_REFUSED")
    assert world.keyholder.ledger.strikes("door") == 2


def test_templates_are_released_only_against_their_own_receipt(monkeypatch):
    world = Sealing()
    honest, scaled = world.begin(ANN, BOB), world.begin(2 * ANN)
    receipt = world.approve(honest)
    assert refusal(world.approve, honest).startswith("RESULT_REPLAYED")
    assert "not for these" in refusal(world.finish, scaled, receipt)
    assert "not for these" in refusal(world.finish, honest, receipt, credential="other")
    assert "not for these" in refusal(world.finish, honest, receipt, pseudonym=b"bob")
    assert "another key holder" in refusal(world.finish, scaled, scaled.result.header)
    stored = [world.protection.read(each) for each in world.finish(honest, receipt).templates]
    assert stored[0].coefficients[:32] not in honest.pending
    slots = [keys(Suite.BGV)[1].decrypt(each.coefficients, FRESH) for each in stored]
    assert np.array_equal(centred(np.array(slots)), [LAYOUT.spread(ANN), LAYOUT.spread(BOB)])
    later = time.time() + 62
    monkeypatch.setattr(time, "time", lambda: later)
    assert refusal(world.finish, honest, receipt).startswith("RESULT_EXPIRED")


def test_a_query_cannot_be_opened_as_an_enrolment_which_counts_no_failure():
    world = Sealing()
    reference = world.reference(LAYOUT, 0.5, singles=[ANN])
    assert "goes to Compare" in refusal(world.approve, world.answer(reference, world.ask(reference, ANN)))


def test_codes_with_a_key_cannot_be_sealed():
    world = Sealing()
    for protection in (Hashed(2, WIDTH), Encrypted(Layout(WIDTH, signs=True), world.keys)):
        with pytest.raises(InvalidInputError, match="he and he-bfv"):
            world.recipient.complete(query_pb2.VerifySubjectRequest(), protection)

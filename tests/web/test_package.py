import json
import time
from functools import partial

import numpy as np
import pytest

from tests.thresholds import decisions_around, group_score, subject_score
from tests.web import vectors
from veilmatch import Embeddings, Sealed
from veilmatch.shared.encryption.lanes import centred
from veilmatch.shared.protocol import sealed
from veilmatch.shared.schemes.quantised import quantise
from veilmatch.shared.vectors import Preprocessing

SEAL_ALL = """
import { readFileSync } from "node:fs";
import { seal } from "veilmatch";
console.log(JSON.stringify(await Promise.all(JSON.parse(readFileSync(0, "utf8")).map((each) => seal(...each)))));
"""
CHECK_ALL = """
import { readFileSync } from "node:fs";
import { requireIdentity, requireMatch } from "veilmatch";
const check = ([token, keys, asked]) => (asked.purpose ? requireMatch : requireIdentity)(token, keys, asked);
const outcome = (each) => check(each).then(({ pseudonym }) => pseudonym, ({ reason }) => reason);
console.log(JSON.stringify(await Promise.all(JSON.parse(readFileSync(0, "utf8")).map(outcome))));
"""


def sealed_by_node(node, *arguments):
    return json.loads(node("--input-type=module", "--eval", SEAL_ALL, given=json.dumps(arguments)))


def code_in(text, width):
    sample = vectors.parse(text)
    shares = (
        sealed._open_share(
            sealed.pb.Share(terms=sample.terms, sealed=share), vectors.OWNERS[role], role, sample.terms, width
        )
        for role, share in (("client", sample.client_share), ("server", sample.server_share))
    )
    return centred(sum(shares), sealed.SHARE_MODULUS).tolist()


def test_python_keeps_to_the_vectors(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: vectors.TIME)
    frozen, fresh = json.loads(vectors.FILE.read_text()), vectors.make()
    for sample in frozen["samples"] + fresh["samples"]:
        assert code_in(sample.pop("sealed_by_python"), len(sample["code"])) == sample["code"]
    assert frozen == fresh
    assert frozen["samples"][2]["code"] == [34, -67, 101, 135, 169]  # The example in docs/specification/protocol.md.


def test_typescript_keeps_to_the_vectors(node):
    node("--test", "build/vectors.test.js")


def test_both_languages_round_alike(node, rng, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: vectors.TIME)
    cases = []
    for width in (2, 3, 17, 128, 512):
        cohort = rng.normal(size=(60, width)) + 1
        for preprocessing in (Preprocessing.identity(width), Preprocessing.whitening(cohort, min(width, 16))):
            rows = [
                *cohort[:4],
                *rng.choice([-1.0, 1.0], (2, width)),
                *rng.integers(1, 4, (2, width)),
                np.eye(width)[1],
            ]
            cases += [(np.array(row, float), preprocessing) for row in rows]
    keys = vectors.make()["keys"]
    asked = [
        (row.tolist(), vectors.challenge_of("verify", b"", each).model_dump(mode="json"), keys) for row, each in cases
    ]
    for text, (row, preprocessing) in zip(sealed_by_node(node, *asked), cases, strict=True):
        assert code_in(text, preprocessing.output_dimension) == quantise(preprocessing.apply(row[None]))[0].tolist()


def test_what_node_seals_gets_the_score_of_the_plain_embedding(node, client, deployment, name, cohort):
    staff, (first, second) = client.create_collection(name, calibrate=cohort), cohort.vectors[:2]
    group = staff.create_group("g", Embeddings(cohort.vectors[[0, 2, 3]], list("abc")), cohort=cohort, force=True)
    keys = json.loads((deployment.profile / "decision-keys.json").read_text())

    def seal(row, challenge):
        return Sealed(*sealed_by_node(node, (row.tolist(), challenge, keys, {"purpose": challenge["purpose"]})))

    def verify():
        return staff.verify("ann", seal(second, staff.challenge("verify", "ann")))

    staff.enroll("ann", seal(first, staff.challenge("enroll", "ann")))
    assert decisions_around(subject_score(staff, "ann", first, second), staff, verify) == [True, False]
    score = group_score(group, cohort.vectors[[0, 2, 3]], second)
    assert decisions_around(score, group, lambda: group.verify(seal(second, group.challenge()))) == [True, False]
    enrolled = staff.create_group("enrolled", subjects=["ann"])
    assert [bool(enrolled.verify(seal(row, enrolled.challenge()))) for row in (first, -first)] == [True, False]
    assert staff.identify(seal(first, staff.challenge("identify"))).subjects == ["ann"]


@pytest.mark.parametrize("scheme", ["he", "biohash"])
def test_node_checks_the_tokens_of_encrypted_and_hashed_probes(node, client, deployment, name, cohort, scheme):
    staff = client.create_collection(name, scheme=scheme, dimension=64, threshold=0.9, shared_key=True)
    staff.enroll("ann", face := cohort.vectors[0])
    keys, ann = json.loads((deployment.profile / "decision-keys.json").read_text()), staff.pseudonym("ann")
    queries = [
        (partial(staff.verify, "ann"), {"purpose": "subject", "pseudonym": ann}),
        *((partial(staff.identify, limit=limit), {}) for limit in (1, 100)),
    ]
    if scheme == "he":
        group = staff.create_group("g", subjects=["ann"])
        queries.append((group.verify, {"purpose": "group", "pseudonym": group.pseudonym}))
    asked = [
        (query(sample, nonce=vectors.NONCE).token, keys, {"collection": name, "nonce": vectors.NONCE.decode(), **claim})
        for query, claim in queries
        for sample in (face, -face)
    ]
    found = json.loads(node("--input-type=module", "--eval", CHECK_ALL, given=json.dumps(asked)))
    assert found == [each for _, claim in queries for each in (claim.get("pseudonym", ann), "NO_MATCH")]

import json
from dataclasses import replace

import numpy as np
import pytest

from tests.deployments import run_cli
from veilmatch import InvalidInputError
from veilmatch.evaluation.dataset import Dataset
from veilmatch.evaluation.exchanges import recording
from veilmatch.evaluation.exchanges.recording import Kind, Recording, Visitors
from veilmatch.evaluation.exchanges.run import ProtocolAudit, ask_all, audit_protocol, judge
from veilmatch.evaluation.exchanges.views import DEVICE, GATEWAY, KEYHOLDER, SERVER, SIZES
from veilmatch.evaluation.population import synthesise
from veilmatch.evaluation.reports.protocol import failures, protocol_report
from veilmatch.shared.protocol import blind

DATA = Dataset.of("few", synthesise(250, seed=2, samples=3, dimension=24, correlation=0.93), 60, 3, 0, synthetic=True)
VISITORS = Visitors.of(DATA)


@pytest.fixture
def only_sealed(monkeypatch):
    monkeypatch.setattr(recording, "_SEALED", (True,))


def excess(audit):
    return {(each.party, each.secret): each for each in audit.findings if each.excess > 0.1}


def test_revealed_scores_give_the_key_holder_the_gallery(only_sealed):
    audit = audit_protocol(DATA, ["he"], ["search"], 0.01, reveal_scores=True)
    assert excess(audit)[KEYHOLDER, "gallery"].answer.cosine > 0.99
    assert "the key holder can rebuild the gallery" in protocol_report(audit, DATA, 0).headline
    assert any("rebuild the gallery" in each for each in failures(audit, 0.1))


def test_without_padding_the_network_reads_the_outcome(only_sealed, monkeypatch):
    def unpadded(call, outcomes, disclosure, show, carry=blind.carry):
        return carry(call, outcomes, disclosure, lambda lists: shown if any(shown := show(lists)) else shown[:1])

    monkeypatch.setattr(blind, "carry", unpadded)
    found = excess(audit_protocol(DATA, ["he"], ["verify"], 0.01))
    assert set(found) == {(SIZES, "outcome")}
    assert "size of CompareRequest" in found[SIZES, "outcome"].answer.clue


def test_a_hashed_scheme_shows_the_server_what_the_threat_model_says():
    audit = audit_protocol(DATA, ["biohash"], ["search"], 0.01)
    shown = {(each.party, each.secret) for each in audit.findings if each.shown and each.allowed}
    assert {(SERVER, secret) for secret in ("members", "strangers", "outcome", "gallery")} <= shown
    assert (GATEWAY, "sample") in shown
    assert failures(audit, 0.1) == []


@pytest.mark.thorough
def test_a_sealed_enrolment_shows_nobody_the_face(only_sealed):
    audit = audit_protocol(DATA, ["he"], ["enrol"], 0.01)
    assert next(iter(audit.visits.values()))[1] >= 50
    assert failures(audit, 0.1) == []


@pytest.mark.thorough
def test_the_defaults_show_nothing_beyond_the_threat_model(tmp_path):
    done = run_cli("audit", "--protocol", "--fail-above", 0.1, "--json", "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    kinds = {(each["exchange"], each["sealed"]) for each in json.loads(done.stdout)["exchanges"]}
    assert len(kinds) == 10
    assert "Parties against secrets" in (tmp_path / "report.html").read_text()


def made_up(rng, leak=lambda outcome, score, sample: 0):
    """Returns the audit of a sealed group query in which the server gets noise, and one field with `leak` added."""
    count = len(VISITORS.visits)
    accepted, scores, person = np.arange(count) < count / 2, rng.normal(size=count), np.arange(count) // 2
    server = [
        {f"field {number}": rng.normal(size=24) for number in range(5)} | {"leak": rng.normal(size=24) + leak(*each)}
        for each in zip(accepted, scores, VISITORS.visits[2 * person], strict=True)
    ]
    views = {SERVER: server, DEVICE: [{"accepted": np.array([float(each)])} for each in accepted]}
    seen = Recording(
        Kind("he", False, "group", True), views, np.ones(count, bool), accepted, scores, VISITORS.visits, None
    )
    return ProtocolAudit(judge(ask_all(seen, VISITORS)), VISITORS, {seen.kind: (count, count, count // 2)}, False, [])


@pytest.mark.parametrize(
    ("secret", "leak"),
    [
        ("outcome", lambda outcome, score, sample: 2 * outcome),
        ("non-match score", lambda outcome, score, sample: 0 if outcome else 9 * score),
        ("strangers", lambda outcome, score, sample: 0 if outcome else 30 * sample[::-1]),
        ("sample", lambda outcome, score, sample: 30 * sample),
    ],
)
def test_a_new_field_that_leaks_is_found_and_named(rng, secret, leak):
    assert excess(made_up(rng, leak))[SERVER, secret].answer.clue.startswith("leak")


def test_noise_seldom_raises_an_alarm(rng):
    assert sum(bool(failures(made_up(rng), 0)) for _ in range(40)) <= 2


def test_an_audit_that_misses_its_control_fails(rng):
    audit = made_up(rng)
    findings = [replace(each, linkability=replace(each.linkability, lower=0)) for each in audit.findings]
    assert "not audited in full" in failures(replace(audit, findings=findings), 0.5)[0]


def test_what_cannot_be_audited_is_refused_before_anything_starts():
    with pytest.raises(InvalidInputError, match="no exchange 'login'"):
        audit_protocol(DATA, queries=["login"])
    with pytest.raises(InvalidInputError, match="three samples each"):
        audit_protocol(Dataset.of("pairs", synthesise(90, seed=0, samples=2, dimension=8), 60, 2, 0))

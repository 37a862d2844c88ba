"""Puts mistakes into a copy of the source, one at a time, and checks that a test fails for each.

    python tests/mistakes.py               # all of them
    python tests/mistakes.py NAME ...      # a few
    python tests/mistakes.py --list

It exits with 1 if a mistake survives, if it no longer applies, or if its test fails without it.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SECONDS_A_RUN = 900


@dataclass(frozen=True)
class Mistake:
    name: str
    source: str
    right: str
    wrong: str
    test: str
    """A file under tests/, a colon, and words that the name of exactly one of its tests has."""


def in_file(source: str, *mistakes: tuple[str, str, str, str]) -> list[Mistake]:
    return [Mistake(name, source, *rest) for name, *rest in mistakes]


ENCRYPTION, MATCHING, CHECKS, LOCKS, LABELS = (
    f"shared/encryption/test_{each}.py:" for each in ("encryption", "matching", "checks", "locks", "labels")
)
SPLITTING, RESULTS, BLIND, DECISIONS, REPACKING, SEALED = (
    f"shared/protocol/test_{each}.py:" for each in ("splitting", "results", "blind", "decisions", "repacking", "sealed")
)
ACCESS, APPROVAL = "service/test_access.py:", "server/services/test_approval.py:"
TOKENS = "client/test_tokens.py:"
CREDENTIALS = "service/test_credentials.py:"
LIMITS = "service/test_rate_limits.py:"
BACKUPS, RESTORES = "deployment/test_backups.py:", "deployment/test_restores.py:"

# Each row is a name, the right code, the wrong code, and the test that must fail.
# fmt: off
MISTAKES = [
    *in_file(
        "shared/encryption/encrypting.py",
        ("no-flood", ", *_flood(suite, draws)]", "]", REPACKING + "flooded_and_new"),
        ("small-flood", "_FLOOD_BITS = 118", "_FLOOD_BITS = 108", MATCHING + "2_to_the_40"),
        ("flood-without-low-bits", "(0, low, suite.noise_factor), ", "", ENCRYPTION + "flood_is_uniform"),
        ("no-rerandomising", "range(len(total) - 1)", "range(0)", REPACKING + "flooded_and_new"),
        ("last-polynomial-not-rerandomised", "range(len(total) - 1)", "range(1)", REPACKING + "flooded_and_new"),
        ("rerandomising-without-errors", "for number in (first, first + 1)]", "for number in ()]",
         ENCRYPTION + "fresh_encryption_of_zero"),
        ("one-flood-for-all", "key.suite, Key.generate().draws()", "key.suite, Key(bytes(32)).draws()",
         REPACKING + "flooded_and_new"),
        ("encryption-without-errors", "[*noise, (0,", "[(0,", ENCRYPTION + "made_of_its_seeds_samples"),
        ("binary-for-ternary", "draws.integers(3, SLOTS) - 1", "draws.integers(2, SLOTS)",
         ENCRYPTION + "ternary_samples"),
        ("narrow-errors", "_COIN_FLIPS = 21", "_COIN_FLIPS = 19", ENCRYPTION + "centred_binomial"),
    ),
    *in_file(
        "shared/encryption/stock.py",
        ("stock-used-twice", "coming.pop(0) if", "coming[0] if", "shared/encryption/test_stock.py:handed_out_twice"),
        ("stock-survives-a-fork", "if self._process != os.getpid():", "if False:",
         "shared/encryption/test_stock.py:forked_process"),
    ),
    *in_file(
        "shared/encryption/matching.py",
        ("no-mask", "integers(PLAIN_MODULUS, SLOTS)", "integers(1, SLOTS)", MATCHING + "revealed_lanes"),
        ("one-mask-for-all", "mask = Key.generate()", "mask = Key(bytes(32))", MATCHING + "revealed_lanes"),
        ("constant-r", "ternary(draws))", "ternary(Key(bytes(32)).draws()))", CHECKS + "fresh_ternary_vector"),
        ("no-r", "ternary(draws))", "0 * ternary(draws))", SPLITTING + "probe_of_a_wrong_length"),
    ),
    *in_file(
        "shared/encryption/checks.py",
        ("wide-tolerance", "CHECK_TOLERANCE = 0.04", "CHECK_TOLERANCE = 0.07", SPLITTING + "probe_of_a_wrong_length"),
        ("few-checks-of-a-template", "return 64 if", "return 16 if", SPLITTING + "16_checks"),
        ("few-checks-of-a-probe", "else 16", "else 8", SPLITTING + "16_checks"),
        ("signs-not-checked", "sums == 1 if", "sums >= 0 if", SPLITTING + "probe_of_a_wrong_length"),
        ("checks-under-one-key", "if any((self._made", "if all((self._made", SPLITTING + "lacks_some_checks"),
    ),
    *in_file(
        "shared/encryption/formats.py",
        ("coefficients-not-bounded", "(largest >= np.array", "(largest > np.array", ENCRYPTION + "malformed_bytes"),
    ),
    *in_file(
        "shared/encryption/locks.py",
        ("pad-equal-to-tag", 'np.frombuffer(outputs, "<u8")', 'np.frombuffer(outputs, "<u8")[::2].repeat(2)',
         BLIND + "only_noise"),
        ("one-pad-for-all-comparisons", "prf(self._key, positions[:, None],", "prf(self._key, 0 * positions[:, None],",
         LOCKS + "share_no_entry"),
        ("one-pad-for-all-levels", "None], levels, runs(", "None], 0 * levels, runs(", LOCKS + "share_no_entry"),
        ("unshuffled-lists", "draws.permutations(1, comparisons)[0]", "np.arange(comparisons)",
         BLIND + "which_member_came"),
        ("no-level-shift", "draws.integers(LEVELS, comparisons)", "np.zeros(comparisons, int)",
         BLIND + "which_member_came"),
        ("runs-do-not-wrap", "np.minimum(run, run - (np.uint32(MODULUS) >> level))", "run",
         LOCKS + "exactly_the_values"),
        ("values-do-not-wrap", "values % MODULUS", "values", DECISIONS + "decisions_are_numpys"),
    ),
    *in_file(
        "shared/encryption/labels.py",
        ("two-ranges", "RANGES = 3", "RANGES = 2", LABELS + "exactly_one_range"),
        ("gap-between-ranges", "(2**locks.LEVELS - 1) *", "2**locks.LEVELS *", LABELS + "exactly_one_range"),
        ("labels-without-shares", "draws.integers(_PRIME, 3 * count)", "draws.integers(1, 3 * count)",
         BLIND + "however_many_templates"),
        ("labels-without-a-base", "    labels = np.zeros(",
         "    shares[:1] = -shares[1:].sum(axis=0)\n    labels = np.zeros(", LABELS + "no_other_entry"),
        ("unsorted-table", 'np.sort(table.view("S16").ravel())', "table", BLIND + "however_many_templates"),
        ("pass-for-no-match", "table[1:] ^=", "table[:] ^=", BLIND + "without_its_own_pass"),
    ),
    *in_file(
        "shared/keys.py",
        ("fixed-gcm-nonce", "os.urandom(_NONCE_BYTES)", "bytes(_NONCE_BYTES)",
         "shared/test_keys.py:no_two_seals_share_a_nonce"),
    ),
    *in_file(
        "shared/protocol/splitting.py",
        ("one-seed-for-all-ciphertexts", '"ciphertext", next(numbers)', '"ciphertext", 0',
         SPLITTING + "share_their_randomness"),
        ("one-seed-for-all-requests", "seed=Key.generate().secret", "seed=bytes(32)",
         SPLITTING + "share_their_randomness"),
        ("one-pad-for-all-requests", "pads = Key.generate()", "pads = Key(bytes(32))",
         SPLITTING + "each_share_is_uniform"),
        ("hash-not-compared", "!= signed_digest:", '== b"":', SPLITTING + "crafted_probe"),
        ("hash-of-the-first-ciphertext", "for each in ciphertexts)", "for each in list(ciphertexts)[:1])",
         SPLITTING + "crafted_template"),
        ("hash-in-any-order", '"ciphertexts", *hashes', '"ciphertexts", *sorted(hashes)', SPLITTING + "another_order"),
        ("any-key-ids", "list(split.key_ids) != [key.key_id for key in keys]", "False", SEALED + "stale_key"),
        ("enrolment-not-refreshed", "terms.purpose == PURPOSE_ENROLL", "False", SPLITTING + "kept_seed"),
        ("refreshed-from-a-known-seed", "np.int64), Key.generate())", "np.int64), Key(bytes(32)))",
         SPLITTING + "kept_seed"),
    ),
    *in_file(
        "shared/protocol/results.py",
        ("templates-not-encrypted-again", "purpose != PURPOSE_CHECK_TEMPLATES:",
         "purpose not in (PURPOSE_CHECK_TEMPLATES, PURPOSE_ENROLL):", SPLITTING + "crafted_template"),
        ("decrypting-before-the-hash-check", "        splitting.check(keys,",
         "        keyholder.keys.decrypt(keys[0].key_id, first.result.products[0], RESULT)\n"
         "        splitting.check(keys,", SPLITTING + "stored_template_sent_as_a_probe"),
        ("replay", "if not keyholder.spend_result(name, expires_at):", "if False:", RESULTS + "opens_once"),
        ("replay-with-a-new-nonce", "header.ciphertexts_digest or header.result_id", "header.result_id",
         SPLITTING + "new_nonce"),
        ("no-expiry", "time.time() > signed.expires_at", "False", RESULTS + "within_a_minute"),
        ("any-bearer", "signed.credential != credential", "False", RESULTS + "only_for_its_credential"),
        ("any-purpose", "header.claim.purpose not in purposes", "False", RESULTS + "its_own_call"),
        ("header-not-verified", "open_signed(first.result.header, pb.ResultHeader, keyholder.peer_keys)",
         "pb.ResultHeader.FromString(first.result.header.body)", RESULTS + "as_this_server_signed_it"),
        ("parts-in-any-order", "frame(number, ", "frame(0, ", RESULTS + "whole_and_in_order"),
        ("any-part-can-be-last", "frame(number, int(", "frame(number, 0 * int(", RESULTS + "whole_and_in_order"),
        ("products-not-authenticated", ", *bodies)", ")", RESULTS + "whole_and_in_order"),
        ("last-part-not-awaited", "        if part.last:\n            return\n",
         "    else:\n        return\n", RESULTS + "whole_and_in_order"),
        ("one-key-for-all-results", "derive(purpose, header.result_id)", "derive(purpose)",
         RESULTS + "whole_and_in_order"),
    ),
    *in_file(
        "shared/protocol/blind.py",
        ("one-lock-key-for-all-results", 'results.key_of(service, header, "locks")',
         'service.link_keys[header.link_key_id].derive("locks")',
         BLIND + "locks_of_no_other"),
        ("no-offsets", "draws.integers(locks.MODULUS, len(product.lanes))", "np.zeros(len(product.lanes), int)",
         BLIND + "one_match_or_none"),
        ("one-offset-a-product", "locks.MODULUS, len(product.lanes))", "locks.MODULUS, 1).repeat(len(product.lanes))",
         BLIND + "one_match_or_none"),
        ("small-offsets", "draws.integers(locks.MODULUS,", "draws.integers(2**24,", BLIND + "one_match_or_none"),
        ("threshold-off-by-one", "layout, threshold) - 1", "layout, threshold)", DECISIONS + "decisions_are_numpys"),
        ("negative-threshold", "    limits.check_encrypted_threshold(threshold)\n", "", DECISIONS + "below_zero"),
        ("failure-not-counted", "spend(header.claim, credential)", "spend(header.claim, credential, count=False)",
         RESULTS + "counts_as_failed"),
        ("wrong-length-not-counted", "spend(header.claim, credential)",
         "spend(header.claim, credential, count=not opened.faults)", SPLITTING + "probe_of_a_wrong_length"),
        ("openers-for-a-wrong-length", "if opened.faults:", "if False:", RESULTS + "later_part"),
        ("server-always-reveals", "if server.reveal_scores:", "if True:", BLIND + "both_services_reveal"),
        ("key-holder-always-reveals", "keyholder.reveal_scores and found", "found", BLIND + "one_service_alone"),
        ("client-always-hands-offsets-on", " * response.reveals_scores", "", BLIND + "both_services_reveal"),
    ),
    *in_file(
        "shared/protocol/verification.py",
        ("pass-not-checked", "hmac.compare_digest(_digest(header, shown.passes), header.pass_digest)",
         "any(shown.passes)", BLIND + "without_its_own_pass"),
        ("one-pass-for-all-results", "os.urandom(_PASS_BYTES)", 'b"p" * _PASS_BYTES', BLIND + "without_its_own_pass"),
        ("refund-always", "count=decision.accepted", "count=True", RESULTS + "counts_as_failed"),
        ("marked-pass-shown", " if _digest(header, each) == header.pass_digest)", ")", BLIND + "marked_table"),
        ("garbled-lists-are-a-non-match", "if not answered:", "if False:", BLIND + "garbled_lists"),
        ("non-match-sends-less", "or bytes(_PASS_BYTES + _ZERO_BYTES)", 'or b""', BLIND + "equal_sizes"),
        ("key-holder-believed", "decision.accepted != bool(found)", "False", BLIND + "other_outcome"),
    ),
    *in_file(
        "shared/protocol/search.py",
        ("mac-not-checked", "if right and len(", "if len(", BLIND + "voids_a_search"),
        ("mac-without-position", "prf(key, positions, shifts)", "prf(key, shifts)", BLIND + "voids_a_search"),
        ("mac-without-offset", "prf(key, positions, shifts)", "prf(key, positions)", BLIND + "voids_a_search"),
        ("one-mac-key-for-all-searches", 'header, "search passes")', 'type(header)(), "search passes")',
         BLIND + "voids_a_search"),
        ("pass-shown-twice", " and len(set(positions.tolist())) == len(positions)", "", BLIND + "voids_a_search"),
        ("no-secret-in-a-search", "(offsets[order] - secret)", "offsets[order]", BLIND + "one_match_or_none"),
        ("search-refunds-always", "count=decision.accepted", "count=True", RESULTS + "counts_as_failed"),
        ("finds-of-all-subjects-as-one", ", found=decisions.best_of(decision)", "", LIMITS + "counts_finds"),
        ("search-shows-scores", "None if shown.scores is None else score", "score", BLIND + "both_services_reveal"),
        ("count-not-checked", "decision.matches != len(found) or ", "", BLIND + "wrong_count"),
        ("no-warning-of-many-subjects", "_MANY_SUBJECTS = 3", "_MANY_SUBJECTS = 300", BLIND + "forces_the_hits"),
        ("too-many-matches-dropped", "if sum(1 for _ in hits):", "if sum(0 for _ in hits):", BLIND + "forces_the_hits"),
    ),
    *in_file(
        "service/rate_limits.py",
        ("one-budget-for-all-devices", "frame(self._what, credential)", "frame(self._what)", LIMITS + "at_another"),
        ("any-failure-forgiven", "_FORGIVEN_AT_ONCE, *about, claim.pseudonym)", "_FORGIVEN_AT_ONCE)",
         LIMITS + "at_anything_else"),
        ("forgiven-twice", "recent.owed = 0", "pass", LIMITS + "only_once"),
        ("forgiven-without-bound", "recent.left, forgiven.left)", "recent.left, 9)", LIMITS + "daily_bound"),
        ("finds-not-limited", "elif finds.left:", "else:", LIMITS + "keep_finding"),
    ),
    *in_file(
        "client/fitting/calibration.py",
        ("small-cohort-not-extrapolated", "max(threshold, float(extended", "min(threshold, float(extended",
         "client/fitting/test_calibration.py:extrapolated"),
        ("calibration-lost-at-1", "(1 - before), after, 1)", "(1 - before), new, 1)",
         "client/test_people.py:1_and_back"),
    ),
    *in_file(
        "shared/protocol/approval.py",
        ("faulty-template-approved", "        if opened.faults:", "        if False:", SPLITTING + "refuses_its_batch"),
        ("faulty-template-not-counted", "count=bool(opened.faults)", "count=False",
         SPLITTING + "template_of_a_wrong_length"),
        ("receipt-not-verified", "open_signed(signed, pb.Receipt, keyholder_keys)",
         "pb.Receipt.FromString(signed.body)",
         APPROVAL + "only_its_own_receipt"),
    ),
    *in_file(
        "shared/protocol/repacking.py",
        ("client-takes-any-row", "    _check_digest(read_repacked(", "    (read_repacked(",
         REPACKING + "key_holder_has_crafted"),
        ("server-takes-any-row", "    _check_digest(repacked, padded)\n", "", REPACKING + "client_has_crafted"),
        ("repacking-not-refreshed", "splitting.refreshed(repacking.key, each)", "each", REPACKING + "kept_seed"),
        ("repacking-without-pads", "margin + draws.integers(", "margin + 0 * draws.integers(",
         REPACKING + "only_noise"),
        ("one-pad-for-all-rows", "margin + draws.integers(", "margin + self.secret.draws().integers(",
         REPACKING + "only_noise"),
        ("old-pads-wrap", "_MARGIN = 2**9", "_MARGIN = 0", REPACKING + "honest_value_wrap"),
        ("leaver-not-erased", "-pads * np.reshape(staying, (-1, 1))", "-pads", REPACKING + "is_erased"),
        ("order-for-any-bearer", "    results.check_bearer(order, credential)\n", "", REPACKING + "carried_out_once"),
        ("order-replayed", "    results.spend(keyholder, order.repack_id, order.expires_at)\n", "",
         REPACKING + "carried_out_once"),
        ("rows-of-any-order", "(item.repack_id, item.index) != (order.repack_id, index)", "item.index != index",
         REPACKING + "for_this_order"),
    ),
    *in_file(
        "shared/protocol/sealed.py",
        ("share-not-spent", "if not server.spend_share(", "if False and not server.spend_share(",
         SEALED + "serves_once"),
        ("share-for-any-subject", "terms.pseudonym != wanted.pseudonym", "False", SEALED + "to_the_terms"),
        ("share-for-any-purpose", "terms.purpose != wanted.purpose", "False", SEALED + "to_the_terms"),
        ("share-never-expires", "time.time() > terms.expires_at", "False", SEALED + "caps_the_expiry"),
        ("devices-count-modulo-the-new-t", "SHARE_MODULUS = 1_099_511_480_321", "SHARE_MODULUS = PLAIN_MODULUS",
         SEALED + "release_0_2"),
    ),
    *in_file(
        "shared/protocol/decisions.py",
        ("decision-not-padded", "while missing > 1:", "while False:", BLIND + "equal_sizes"),
        ("decision-for-any-nonce", ', ("nonce", "nonce"))', ")", DECISIONS + "that_it_asked_for"),
        ("decision-for-any-purpose", "decision.claim.purpose != claim.purpose", "False",
         DECISIONS + "genuine_and_recent_match"),
        ("anyone-is-endorsed", "open_signed(signed, Decision, keyholder.peer_keys)", "Decision.FromString(signed.body)",
         DECISIONS + "endorses_only"),
        ("endorsed-for-any-bearer", "decision.credential != credential or ", "", DECISIONS + "endorses_only"),
        ("endorsed-at-any-time", "- decision.issued_at) > _CLOCK_SKEW_SECONDS", "- decision.issued_at) < 0",
         DECISIONS + "endorses_only"),
        ("endorsing-makes-it-fresh", "min(decision.issued_at, now)", "now", DECISIONS + "endorses_only"),
        ("endorsed-with-its-score", "_as_revealed(keyholder, decision)", "decision", DECISIONS + "if_both_reveal_it"),
        ("decision-from-the-future", "-_CLOCK_SKEW_SECONDS <= age <= max_age", "age <= max_age",
         "client/test_sdk.py:a_minute_of_clock_skew_and_no_decision_from_further_ahead"),
    ),
    *in_file(
        "shared/protocol/tokens.py",
        ("token-not-padded", '"0" * (', '"" * (', DECISIONS + "its_limit_alone"),
        ("non-match-with-its-aud", "outcome + claim.collection", "claim.collection", TOKENS + "stops_a_non_match"),
        ("group-token-as-a-subjects", '"group": "group:"', '"group": ""', TOKENS + "lines_for_pyjwt"),
        ("search-token-as-a-subjects", '"search": "search:"', '"search": ""', TOKENS + "lines_for_pyjwt"),
    ),
    *in_file(
        "client/decisions.py",
        ("server-signs-tokens", "return self.keyholder, *", "return self.server, self.keyholder, *",
         TOKENS + "names_no_purpose"),
    ),
    *in_file(
        "keyholder/service.py",
        ("search-endorsed-for-a-door", "QUERY not in caller.rights", "False", TOKENS + "no_search_endorsed"),
    ),
    *in_file(
        "service/authorisation.py",
        ("rights-not-checked", "not set(self.rights) & set(caller.rights)", "False", ACCESS + "every_rpc_is_denied"),
        ("scope-not-checked", "not covers(caller, target.collection)", "False", ACCESS + "every_rpc_is_denied"),
        ("limited-credential-acts-on-all", "Scope.EVERY_COLLECTION and caller.collections",
         "Scope.EVERY_COLLECTION and False", ACCESS + "every_rpc_is_denied"),
    ),
    *in_file(
        "service/credentials.py",
        ("revoked-credential-accepted", "not found or ended(found[0])", "not found", ACCESS + "every_rpc_is_denied"),
    ),
    *in_file(
        "client/access.py",
        ("one-token-for-both-services", "token=new_token())", "token=one) for one in [new_token()]",
         ACCESS + "a_token_of_its_own_and_refuses_the_others"),
        ("one-api-token-for-both-services", '"API key", role, ', '"API key", ',
         ACCESS + "a_token_of_its_own_and_refuses_the_others"),
    ),
    *in_file(
        "client/session.py",
        ("any-public-key", "if key.key_id != key_id:", "if False:", "client/test_session.py:another_id"),
    ),
    *in_file(
        "service/credentials.py",
        ("api-key-needs-no-gateway", "gateway_token or access.is_of_an_api_key(token)", "gateway_token",
         CREDENTIALS + "only_with_a_live_gateway"),
        ("revoked-gateway-serves", "why := ended(gateway := _parsed(rows)[0])",
         "why := not (gateway := _parsed(rows)[0])", CREDENTIALS + "only_with_a_live_gateway"),
        ("api-key-is-its-own-gateway", "not rows or access.is_of_an_api_key(token)", "not rows",
         CREDENTIALS + "who_may_be_a_gateway"),
        ("door-is-a-gateway", "not rows[0].carries_keys", "False", CREDENTIALS + "who_may_be_a_gateway"),
        ("gateway-for-any-collection", "shared or key.collections", "key.collections",
         CREDENTIALS + "its_gateways_collections"),
        ("gateway-for-other-collections", "gateway.collections and not shared", "False",
         CREDENTIALS + "its_gateways_collections"),
        ("api-key-administers", " if right != ADMINISTER", "", CREDENTIALS + "never_administers"),
        ("last-administrator-expires", " and not each.until", "", CREDENTIALS + "never_expires_must_remain"),
    ),
    *in_file(
        "service/admission.py",
        ("call-outlives-its-gateway", "{call.token_digest, call.gateway_digest}", "{call.token_digest}",
         CREDENTIALS + "running_calls_end"),
    ),
    *in_file(
        "shared/access.py",
        ("credential-never-expires", "credential.until <= datetime.now(UTC)", "False", CREDENTIALS + "expire_at_both"),
    ),
    *in_file(
        "client/access.py",
        ("whole-secret-unasked", "not (credential.collections or all_collections)", "False",
         CREDENTIALS + "the_whole_secret"),
        ("packer-reads-names", "if not needs_secrets:", "if False:", CREDENTIALS + "packer_holds_no_secret"),
    ),
    *in_file(
        "server/services/repacking.py",
        ("packer-upgrades", "if begun.upgrades and not", "if False and not", "promises/test_stored.py:may_only_pack"),
    ),
    *in_file(
        "server/services/submission.py",
        ("receipt-for-another-destination", "destination != wanted", "False", APPROVAL + "only_its_own_receipt"),
    ),
    *in_file(
        "server/waiting.py",
        ("receipt-for-another-credential", "self._held[credential]",
         'self._held[""]', APPROVAL + "only_its_own_receipt"),
    ),
    *in_file(
        "server/services/query.py",
        ("group-passes-as-a-subject", "if transaction.find_subject(collection.id, request.pseudonym):", "if False:",
         "server/services/test_shared_pseudonyms.py:stored_under_a_subjects_pseudonym"),
    ),
    *in_file(
        "deployment/saved_files.py",
        ("backup-in-the-clear", "[locked.model_dump_json()]", "[_FILES.dump_json(files)]", BACKUPS + "no_secret"),
        ("backup-without-a-passphrase", "str:\n    if not (passphrase := os.environ.get(VARIABLE) or ask()):",
         "str:\n    if (passphrase := os.environ.get(VARIABLE) or ask()) is None:", BACKUPS + "neither_saved"),
    ),
    *in_file(
        "deployment/backups.py",
        ("backup-with-replicas-keys", "target, [generations.name])", "target); return {}", BACKUPS + "no_secret"),
        ("lost-database-restored-blind", "None if bring_back else refusal", "None", RESTORES + "an_empty_database"),
        ("shares-outlive-a-loss", "            void_shares(source)\n", "", RESTORES + "a_share_from_before"),
        ("restored-key-holder-believed", "values(whole=False)", "values(whole=True)", RESTORES + "catches_up"),
    ),
    *in_file(
        "server/restoring.py",
        ("looser-threshold-restored", "[max(pair) for", "[pair[0] for", RESTORES + "the_stricter"),
        ("key-holders-erasures-ignored", "if id_ > undone}", "if False}", RESTORES + "no_leaver"),
    ),
    *in_file(
        "server/services/enrollment.py",
        ("replaced-face-restored", 'transaction.erasures.record(("subject", collection.id, pseudonym, b""))', "pass",
         RESTORES + "no_leaver"),
        ("replaced-batch-restored", "for each in replaced)", "for each in ())", RESTORES + "no_leaver"),
    ),
    *in_file(
        "keyholder/erasures.py",
        ("erasures-skipped", "if page.after and not", "if False and not", RESTORES + "pages_in_order"),
    ),
]
# fmt: on


class Copy:
    """The source and the tests in a folder of their own. Files keep their times, so Numba's cache stays good."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        subprocess.run([sys.executable, "-c", "import veilmatch.shared.encryption.kernel"], check=True)
        shutil.copytree(ROOT / "src", folder / "src")
        shutil.copytree(ROOT / "tests", folder / "tests", ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copytree(ROOT / "docs", folder / "docs")
        shutil.copy(ROOT / "pyproject.toml", folder)

    def source(self, mistake: Mistake) -> Path:
        return self._folder / "src/veilmatch" / mistake.source

    def test_of(self, mistake: Mistake) -> str | None:
        """Returns its test's id, or None if that test or the right code is gone."""
        file, words = mistake.test.split(":")
        tests, source = self._folder / "tests" / file, self.source(mistake)
        if not (tests.exists() and source.exists() and mistake.right in source.read_text()):
            return None
        names = re.findall(rf"^def (test_\w*{words}\w*)", tests.read_text(), re.MULTILINE)
        return f"tests/{file}::{names[0]}" if len(names) == 1 else None

    def pytest(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        variables = {"PYTHONPATH": str(self._folder / "src"), "OPENBLAS_NUM_THREADS": "1", "COLUMNS": "400"}
        command = [sys.executable, "-m", "pytest", "-q", "--tb=no", f"--basetemp={self._folder / 'temp'}", *arguments]
        return subprocess.run(
            command, cwd=self._folder, env=os.environ | variables, capture_output=True, text=True, timeout=SECONDS_A_RUN
        )

    def try_out(self, mistake: Mistake, test: str) -> tuple[str, str]:
        """Returns the verdict, and what the test said. Code that cannot even run has caught nothing."""
        right = (source := self.source(mistake)).read_text()
        source.write_text(right.replace(mistake.right, mistake.wrong))
        try:
            done = self.pytest("-x", test)
        finally:
            source.write_text(right)
        if done.returncode == 0:
            return "SURVIVED", test
        failure = re.search(r"^FAILED .*? - (.*)", done.stdout, re.MULTILINE)
        if not failure or re.match("(Name|Type|Attribute|Syntax|Import|UnboundLocal)Error", failure[1]):
            return "BROKEN", (done.stdout + done.stderr).strip()
        return "caught", failure[1][:70]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--list", action="store_true", help="print the names, and try none")
    options, known = parser.parse_args(), {each.name: each for each in MISTAKES}
    if unknown := set(options.names) - set(known):
        parser.error(f"there is no mistake {', '.join(sorted(unknown))}; see --list")
    if options.list:
        print(*known, sep="\n")
        return 0
    chosen, caught = [known[name] for name in options.names] or MISTAKES, 0
    with tempfile.TemporaryDirectory() as folder:
        copy = Copy(Path(folder))
        tests = {each: copy.test_of(each) for each in chosen}
        if (present := sorted(set(filter(None, tests.values())))) and (control := copy.pytest(*present)).returncode:
            print(f"The tests must pass without a mistake:\n{control.stdout}{control.stderr}")
            return 1
        for mistake, test in tests.items():
            verdict, detail = copy.try_out(mistake, test) if test else ("STALE", "its code or its test has changed")
            print(f"{verdict:9}{mistake.name:36}{detail}", flush=True)
            caught += verdict == "caught"
    print(f"The tests caught {caught} of {len(chosen)} mistakes.")
    return int(caught < len(chosen))


if __name__ == "__main__":
    sys.exit(main())

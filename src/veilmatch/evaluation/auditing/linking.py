"""One block's work: protect its samples, and let every adversary that needs no practice score its pairs."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Literal

import numpy as np

from veilmatch.evaluation.auditing import adversaries, calls, classic, keyed, plugins
from veilmatch.evaluation.auditing.adversaries import Adversary, Knows
from veilmatch.evaluation.auditing.attacks.practice import LONGEST
from veilmatch.evaluation.auditing.blocks import Block
from veilmatch.evaluation.auditing.learned import Symbols
from veilmatch.evaluation.auditing.templates import Templates, padded
from veilmatch.evaluation.bare_schemes import Opaque
from veilmatch.evaluation.ciphertexts import coefficient_vectors, decrypt_code
from veilmatch.evaluation.parallel import in_order
from veilmatch.evaluation.parties import Parties
from veilmatch.shared.arrays import Codes, Floats, Integers
from veilmatch.shared.keys import Key
from veilmatch.shared.progress import Progress
from veilmatch.shared.schemes.base import REAL, Scheme

KeyScope = Literal["sample", "subject", "database", "shared"]
Who = tuple[str, Knows]
"""An adversary's name, and what it knows."""
MOST_PROBED = 640
"""`probing` protects a whole basis with each key, so it is tried on the blocks of the first so many templates."""


@dataclass(frozen=True)
class Setting:
    scheme: plugins.Source
    own_adversaries: Mapping[str, plugins.Source]
    keys: KeyScope
    secret: Key
    with_keys: bool = True
    """Whether to try the adversaries that have the keys."""


@dataclass(frozen=True, eq=False)
class BlockScores:
    scores: dict[Who, Codes]
    """For each of the pairs that the block compares. NaN where the adversary did not score it."""
    symbols: Symbols
    templates: Templates | None = field(default=None, repr=False)
    """For the tuned attacks. Ciphertexts are not kept."""

    def add(self, who: Who, scores: Codes) -> Who:
        """A user's adversary came first and keeps its name, so a built-in one of the same name gets another."""
        who = (f"{who[0]} (built in)", who[1]) if who in self.scores else who
        largest = np.finfo(np.float32).max
        self.scores[who] = np.clip(scores, -largest, largest).astype(np.float32)
        return who


def databases(person: Integers) -> Integers:
    """Puts each subject's samples into two databases by turns."""
    return np.asarray((np.arange(len(person)) - np.searchsorted(person, person)) % 2)


def link_all(
    pool: Executor, setting: Setting, blocks: Sequence[Block], vectors: Floats, progress: Progress, label: str
) -> list[BlockScores]:
    scored = in_order(pool, partial(_link, setting), ((block, vectors[block.rows]) for block in blocks))
    return list(progress(scored, f"{label}: link", len(blocks)))


def _link(setting: Setting, task: tuple[Block, Floats]) -> BlockScores:
    block, vectors = task
    scheme = plugins.load_scheme(setting.scheme, vectors.shape[1])
    with plugins.blaming(setting.scheme, *setting.own_adversaries.values()):
        attackers = enlist(
            scheme, setting.own_adversaries, with_keys=setting.with_keys and bool(scheme.keyed or scheme.suite)
        )
        if block.rows.start >= MOST_PROBED:
            attackers = {who: each for who, each in attackers.items() if not isinstance(each, keyed.Probing)}
        vectors, stored, order = np.vstack([vectors, vectors[block.reissued]]), [], []
        views: dict[Who, list[Codes]] = {who: [] for who in attackers}
        for key, rows in _keys(block, setting):
            templates, codes = _protect(scheme, calls.encode(scheme, vectors[rows], key))
            stored.append(templates)
            order.append(rows)
            for who, each in attackers.items():
                if each.knows == "templates":
                    views[who].append(calls.as_array(each.view(calls.as_given(templates), None)))
                elif rows[0] < len(block.person):
                    views[who].append(calls.as_array(each.view(calls.as_given(codes), key)))
        places = np.argsort(np.concatenate(order))
        seen = {}
        for who, parts in views.items():
            view = _joined(parts)
            seen[who] = attackers[who], view[places[: len(view)]]
        held = _joined(stored)[places]
        found = score_block(scheme, block, held, seen)
    if scheme.suite:
        return found
    kept = Templates.of(held, scheme.alphabet)
    return replace(found, templates=kept.resized(min(kept.width, LONGEST)))


def enlist(scheme: Scheme, own: Mapping[str, plugins.Source], *, with_keys: bool) -> dict[Who, Adversary]:
    """The adversaries that apply to this scheme, users' own first. `with_keys` is about the built-in ones."""
    found: dict[Who, Adversary] = {}
    for name, source in own.items():
        if (each := plugins.load_adversary(source)(scheme)).applies():
            found[name, each.knows] = each
    for kind in [*adversaries.BUILT_IN, *keyed.BUILT_IN * with_keys]:
        if (each := kind(scheme)).applies():
            found[each.name + " (built in)" * ((each.name, each.knows) in found), each.knows] = each
    return found


def score_block(
    scheme: Scheme, block: Block, templates: Codes, seen: Mapping[Who, tuple[Adversary, Codes]]
) -> BlockScores:
    """`templates` is what the database holds, and `seen` what each adversary made of it."""
    alphabet, (first, second), values = REAL if scheme.suite else scheme.alphabet, block.compared, padded(templates)[0]
    found = BlockScores({}, Symbols.of(values, alphabet))
    for who, (adversary, view) in seen.items():
        rows = padded(view)[0] if view.dtype == object else view
        matrix = np.full((len(templates),) * 2, np.nan)  # An adversary with the keys skips the re-issued templates.
        scores, source = adversary.score(rows, rows), f"{adversary.name}.score"
        matrix[: len(rows), : len(rows)] = calls.checked(scores, (len(rows),) * 2, source, "a score for each two rows")
        found.add(who, matrix[first, second])
    if not (scheme.suite or isinstance(scheme, Opaque) or calls.overrides(scheme, "encode_probes", "compare_with_key")):
        found.add(("usual", "templates"), calls.compare(scheme, templates, templates, None)[first, second])
    for name, distances in classic.distances(values, alphabet, first, second).items():
        found.add((name, "templates"), distances)
    return found


def _keys(block: Block, setting: Setting) -> list[tuple[Key, Integers]]:
    """Each key, with the rows that it protects."""
    count = len(block.person)
    labels = {
        "sample": block.rows.start + np.arange(count),
        "subject": block.person,
        "database": databases(block.person),
        "shared": np.zeros(count, int),
    }[setting.keys]
    found = [
        (setting.secret.derive("template", int(label)), np.flatnonzero(labels == label)) for label in np.unique(labels)
    ]
    for row, subject in enumerate(block.person[block.reissued].tolist(), count):
        found.append((setting.secret.derive("re-issue", subject), np.array([row])))
    return found


def _joined(parts: Sequence[Codes]) -> Codes:
    if len({(part.dtype == object, part.shape[1:]) for part in parts}) == 1:
        return np.concatenate(parts)
    return calls.as_array(list(chain.from_iterable(parts)))


def _protect(scheme: Scheme, codes: Codes) -> tuple[Codes, Codes]:
    """What a thief of the database sees, and what a thief with the decryption key sees."""
    if scheme.suite is None:
        return codes, codes
    parties = Parties(scheme.suite, layout := scheme.layout)
    ciphertexts = [parties.stored(code[None], layout.singly())[0].coefficients for code in codes]
    opened = [decrypt_code(parties.secret, layout, each) for each in ciphertexts]
    return coefficient_vectors(ciphertexts), np.array(opened)

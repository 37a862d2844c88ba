"""One block's work: protect its samples, and let every adversary score its pairs."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from veilmatch.evaluation.auditing import adversaries, classic, keyed, plugins
from veilmatch.evaluation.auditing.adversaries import Adversary, Knows
from veilmatch.evaluation.auditing.blocks import Block
from veilmatch.evaluation.auditing.learned import Symbols
from veilmatch.evaluation.bare_schemes import Opaque
from veilmatch.evaluation.ciphertexts import coefficient_vectors, decrypt_code
from veilmatch.evaluation.parallel import in_order
from veilmatch.shared.arrays import Codes, Floats
from veilmatch.shared.encryption import opening
from veilmatch.shared.encryption.encrypting import encrypt
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.keys import Key
from veilmatch.shared.progress import Progress
from veilmatch.shared.schemes.base import REAL, Scheme

KeyScope = Literal["sample", "subject", "shared"]
Who = tuple[str, Knows]
"""An adversary's name, and what it knows."""


@dataclass(frozen=True)
class Setting:
    scheme: str
    own_adversaries: Sequence[str]
    keys: KeyScope
    secret: Key
    with_keys: bool = True
    """Whether to try the adversaries that have the keys."""


@dataclass(frozen=True, eq=False)
class BlockScores:
    scores: dict[Who, np.typing.NDArray[np.float32]]
    symbols: Symbols


def link_all(
    pool: Executor, setting: Setting, blocks: Sequence[Block], vectors: Floats, progress: Progress
) -> list[BlockScores]:
    scored = in_order(pool, partial(_link, setting), ((block, vectors[block.rows]) for block in blocks))
    return list(progress(scored, f"{setting.scheme}: link", len(blocks)))


def _link(setting: Setting, task: tuple[Block, Floats]) -> BlockScores:
    block, vectors = task
    scheme = plugins.load_scheme(setting.scheme, vectors.shape[1])
    with plugins.blaming(setting.scheme, *setting.own_adversaries):
        attackers = [
            each for each in enlist(scheme, setting.own_adversaries) if setting.with_keys or each.knows != "keys"
        ]
        stored, views = [], []
        for label, rows in _sharing_a_key(block, setting.keys):
            key = setting.secret.derive("template", label)
            templates, codes = _protect(scheme, plugins.encode(scheme, vectors[rows], key))
            stored.append(templates)
            views.append(
                [each.view(codes, key) if each.knows == "keys" else each.view(templates, None) for each in attackers]
            )
        seen = {each: np.concatenate(parts) for each, parts in zip(attackers, zip(*views, strict=True), strict=True)}
        return score_block(scheme, block, np.concatenate(stored), seen)


def enlist(scheme: Scheme, own: Sequence[str]) -> list[Adversary]:
    kinds = [*adversaries.BUILT_IN, *keyed.BUILT_IN, *map(plugins.load_adversary, own)]
    return [each for each in (kind(scheme) for kind in kinds) if each.applies()]


def score_block(scheme: Scheme, block: Block, templates: Codes, seen: dict[Adversary, Codes]) -> BlockScores:
    """`templates` is what the database holds, and `seen` what each adversary made of it."""
    alphabet, shape = REAL if scheme.suite else scheme.alphabet, (len(templates),) * 2
    scores: dict[Who, Floats] = {}
    if scheme.suite is None and not isinstance(scheme, Opaque):
        matrix = plugins.checked_scores(scheme.compare(templates, templates), shape, scheme.name)
        scores["usual", "templates"] = matrix[block.first, block.second]
    for name, found in classic.distances(templates, alphabet, block.first, block.second).items():
        scores[name, "templates"] = found
    for adversary, view in seen.items():
        if (adversary.name, adversary.knows) in scores or adversary.name in ("learned", "joint"):
            raise InvalidInputError(f"there is an adversary named {adversary.name!r} already; rename yours")
        matrix = plugins.checked_scores(adversary.score(view, view), shape, f"{adversary.name}.score")
        scores[adversary.name, adversary.knows] = matrix[block.first, block.second]
    largest = np.finfo(np.float32).max
    narrow = {who: np.clip(found, -largest, largest).astype(np.float32) for who, found in scores.items()}
    return BlockScores(narrow, Symbols.of(templates, alphabet))


def _sharing_a_key(block: Block, keys: KeyScope) -> list[tuple[int, slice]]:
    count = len(block.person)
    labels = {"sample": block.rows.start + np.arange(count), "subject": block.person, "shared": np.zeros(count, int)}
    found, starts = np.unique(labels[keys], return_index=True)
    return list(zip(found.tolist(), map(slice, starts, [*starts[1:], count]), strict=True))


def _protect(scheme: Scheme, codes: Codes) -> tuple[Codes, Codes]:
    """What a thief of the database sees, and what he sees with the decryption key."""
    if scheme.suite is None:
        return codes, codes
    public, secret = opening.generate_keys(scheme.suite)
    ciphertexts = [encrypt(public, scheme.layout.spread(code)).coefficients for code in codes]
    return coefficient_vectors(ciphertexts), np.array(
        [decrypt_code(secret, scheme.layout, each) for each in ciphertexts]
    )

"""Runs the adversaries on the batches.

Those that need no practice run where a batch is protected, while its keys are still expanded and its ciphertexts are
in memory. A tuned one runs where it has practised, on the templates that the batches kept.
"""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Literal

import numpy as np

from veilmatch.evaluation.auditing import calls, plugins
from veilmatch.evaluation.auditing.adversaries import Adversary, Family, Outcome, Who, attempt
from veilmatch.evaluation.auditing.attacks import catalogue, classic, keyed
from veilmatch.evaluation.auditing.attacks.choosing import NotApplicableError, Tuned
from veilmatch.evaluation.auditing.attacks.learned import Symbols
from veilmatch.evaluation.auditing.attacks.practice import LONGEST, Practice
from veilmatch.evaluation.auditing.batches import Batch
from veilmatch.evaluation.auditing.templates import Templates, filled
from veilmatch.evaluation.ciphertexts import coefficient_vectors, decrypt_code
from veilmatch.evaluation.parallel import in_order
from veilmatch.evaluation.parties import Parties
from veilmatch.shared.arrays import Codes, Floats, Integers
from veilmatch.shared.keys import Key
from veilmatch.shared.progress import Progress
from veilmatch.shared.schemes.base import REAL, Scheme

KeyScope = Literal["sample", "subject", "database", "shared"]
TURNED_OFF = "the attacks on known families were turned off"
_MOST_PROBED = 640
"""`probing` protects a whole basis with each key, so it is tried on the batches of the first so many templates."""
_MOST_PAIRS = 60_000
"""About how many pairs a tuned attack scores. More would add time, and hardly narrow an interval."""


@dataclass(frozen=True)
class Setting:
    scheme: plugins.Source
    own_adversaries: Mapping[str, plugins.Source]
    keys: KeyScope
    secret: Key
    with_keys: bool = True
    """Whether to try the built-in adversaries that have the keys."""


@dataclass(frozen=True, eq=False)
class BatchScores:
    outcomes: dict[Who, Outcome]
    symbols: Symbols
    templates: Templates | None = field(default=None, repr=False)
    """The templates, for the tuned attacks. Ciphertexts are not kept."""

    @property
    def scores(self) -> dict[Who, Codes]:
        return {who: each.scores for who, each in self.outcomes.items() if each.scores is not None}

    def add(self, who: Who, outcome: Outcome) -> None:
        if outcome.scores is not None:
            largest = np.finfo(np.float32).max
            outcome = replace(outcome, scores=np.clip(outcome.scores, -largest, largest).astype(np.float32))
        self.outcomes[_unique_name(who, self.outcomes)] = outcome


def _unique_name(who: Who, taken: Mapping[Who, object]) -> Who:
    """Returns a name that is not taken.

    A user's adversary came first and keeps its name, so a built-in one of the same name gets another.
    """
    return (f"{who[0]} (built in)", who[1]) if who in taken else who


class Lineup:
    """The adversaries that need no practice, users' own first, and what each has kept of a batch's templates."""

    def __init__(
        self, scheme: Scheme, own: Mapping[str, plugins.Source], wanted: Callable[[type[Adversary]], bool]
    ) -> None:
        self.scheme, self.adversaries = scheme, dict[Who, Adversary]()
        self._views: dict[Who, list[Codes]] = {}
        self._failed: dict[Who, Outcome] = {}
        built_in = [(None, kind) for kind in catalogue.BUILT_IN if not issubclass(kind, Tuned) and wanted(kind)]
        for name, kind in [*((name, plugins.load_adversary(each)) for name, each in own.items()), *built_in]:
            knows = kind.knows if scheme.keyed or scheme.suite else "templates"  # There is no key to know.
            try:
                if (each := kind(scheme)).applies():
                    who = _unique_name((name or each.name, knows), self.adversaries | self._failed)
                    self.adversaries[who], self._views[who] = each, []
            except Exception as error:
                self._failed[name or kind.name, knows] = Outcome(error=calls.describe(error))

    def show(self, templates: Codes, codes: Codes | None = None, key: Key | None = None) -> None:
        """Shows templates that share a key. Those who know keys get `codes` and `key`, or nothing."""
        for who, each in list(self.adversaries.items()):
            try:
                if each.knows == "templates":
                    self._views[who].append(calls.as_array(each.view(calls.as_given(templates), None)))
                elif codes is not None:
                    self._views[who].append(calls.as_array(each.view(calls.as_given(codes), key)))
            except Exception as error:
                self._failed[who] = Outcome(error=calls.describe(error))
                del self.adversaries[who]

    def score(self, batch: Batch, templates: Codes, places: Integers) -> BatchScores:
        """Has each adversary score the batch.

        `templates` is what the database holds, and `places` says when each of its rows was shown.
        """
        alphabet, values = REAL if self.scheme.suite else self.scheme.alphabet, filled(templates)[0]
        found = BatchScores(dict(self._failed), Symbols.of(values, alphabet))
        for who, each in self.adversaries.items():
            view = _joined(self._views[who])
            if len(view) in (len(places), len(batch.person)):
                found.add(who, attempt(each, batch, view[places[: len(view)]]))
            else:
                found.add(who, Outcome(error=f"{who[0]}.view must return a row for each template"))
        for name, distances in classic.distances(values, alphabet, *batch.compared).items():
            found.add((name, "templates"), Outcome(distances))
        return found


def without_keys(scheme: Scheme, batch: Batch, templates: Codes, own: Mapping[str, plugins.Source]) -> BatchScores:
    """Scores records that come with no keys, such as leaked templates or what a party saw of its queries."""
    lineup = Lineup(scheme, own, lambda kind: kind.knows == "templates")
    lineup.show(templates)
    return lineup.score(batch, templates, np.arange(len(templates)))


def databases(person: Integers) -> Integers:
    """Puts each subject's samples into two databases by turns."""
    return np.asarray((np.arange(len(person)) - np.searchsorted(person, person)) % 2)


def link_all(
    pool: Executor, setting: Setting, batches: Sequence[Batch], vectors: Floats, progress: Progress, label: str
) -> list[BatchScores]:
    scored = in_order(pool, partial(_link, setting), ((batch, vectors[batch.rows]) for batch in batches))
    return list(progress(scored, f"{label}: link", len(batches)))


def _link(setting: Setting, task: tuple[Batch, Floats]) -> BatchScores:
    batch, vectors = task
    scheme = plugins.load_scheme(setting.scheme, vectors.shape[1])
    skipped = [keyed.Probing] if batch.rows.start >= _MOST_PROBED else []
    lineup = Lineup(
        scheme,
        setting.own_adversaries,
        lambda kind: kind not in skipped and (setting.with_keys or kind.knows == "templates"),
    )
    vectors, stored, order = np.vstack([vectors, vectors[batch.reissued]]), [], []
    for key, rows in _keys(batch, setting):
        with plugins.reporting_user_errors(setting.scheme):
            templates, codes = _protect(scheme, calls.encode(scheme, vectors[rows], key))
        stored.append(templates)
        order.append(rows)
        lineup.show(templates, codes if rows[0] < len(batch.person) else None, key)
    places = np.argsort(np.concatenate(order))
    found = lineup.score(batch, held := _joined(stored)[places], places)
    if scheme.suite:
        return found
    kept = Templates.of(held, scheme.alphabet)
    return replace(found, templates=kept.resized(min(kept.width, LONGEST)))


def add_tuned(
    pool: Executor,
    practices: Mapping[Family, Practice | Outcome],
    batches: Sequence[Batch],
    results: Sequence[BatchScores],
    progress: Progress,
    label: str,
) -> None:
    """Adds the tuned attacks to `results`. `practices` has what each family practises on, or why it cannot."""
    templates, tasks = [each.templates for each in results if each.templates], []
    for name, kind in catalogue.TUNED.items():
        if isinstance(practice := practices[kind.family], Outcome):
            for result in results:
                result.add((name, kind.knows), practice)
        else:
            tasks.append((name, practice, batches, templates))
    done = progress(in_order(pool, _tune, tasks), f"{label}: look for what survives", len(tasks)) if tasks else ()
    for outcomes, (name, *_) in zip(done, tasks, strict=True):
        for result, outcome in zip(results, outcomes, strict=True):
            result.add((name, "templates"), outcome)


def _tune(task: tuple[str, Practice, Sequence[Batch], Sequence[Templates]]) -> list[Outcome]:
    name, practice, batches, templates = task
    pairs = sum(len(batch.compared[0]) for batch in batches if batch.person[0] >= practice.known)
    try:
        adversary = catalogue.TUNED[name](practice, _MOST_PAIRS / pairs)
    except NotApplicableError as reason:
        return [Outcome(not_measured=str(reason))] * len(batches)
    except Exception as error:
        return [Outcome(error=calls.describe(error))] * len(batches)
    return [attempt(adversary, *each) for each in zip(batches, templates, strict=True)]


def _keys(batch: Batch, setting: Setting) -> list[tuple[Key, Integers]]:
    """Returns each key, with the rows that it protects."""
    count = len(batch.person)
    labels = {
        "sample": batch.rows.start + np.arange(count),
        "subject": batch.person,
        "database": databases(batch.person),
        "shared": np.zeros(count, int),
    }[setting.keys]
    found = [
        (setting.secret.derive("template", int(label)), np.flatnonzero(labels == label)) for label in np.unique(labels)
    ]
    for row, subject in enumerate(batch.person[batch.reissued].tolist(), count):
        found.append((setting.secret.derive("re-issue", subject), np.array([row])))
    return found


def _joined(parts: Sequence[Codes]) -> Codes:
    if len({(part.dtype == object, part.shape[1:]) for part in parts}) == 1:
        return np.concatenate(parts)
    return calls.as_array(list(chain.from_iterable(parts)))


def _protect(scheme: Scheme, codes: Codes) -> tuple[Codes, Codes]:
    """Returns what a thief of the database sees, and what a thief with the decryption key sees."""
    if scheme.suite is None:
        return codes, codes
    parties = Parties(scheme.suite, layout := scheme.layout)
    ciphertexts = [parties.stored(code[None], layout.singly())[0].coefficients for code in codes]
    opened = [decrypt_code(parties.secret, layout, each) for each in ciphertexts]
    return coefficient_vectors(ciphertexts), np.array(opened)

"""The audit as a function, for classes and arrays that live in a notebook."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from veilmatch.evaluation import dataset
from veilmatch.evaluation.auditing import leaks, run
from veilmatch.evaluation.auditing.adversaries import Adversary
from veilmatch.evaluation.auditing.linking import KeyScope
from veilmatch.evaluation.auditing.plan import Plan
from veilmatch.evaluation.auditing.templates import filled
from veilmatch.evaluation.reports.audit import audit_report, leaks_report
from veilmatch.evaluation.reports.document import Report
from veilmatch.inputs.embeddings import Embeddings
from veilmatch.shared.arrays import Codes
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.pseudonyms import clean_name
from veilmatch.shared.schemes.base import Scheme


def audit(
    embeddings: Embeddings | ArrayLike | None = None,
    subjects: ArrayLike | None = None,
    *,
    schemes: Sequence[type[Scheme] | str] | type[Scheme] | str = (),
    adversaries: Sequence[type[Adversary] | str] | type[Adversary] | str = (),
    leaked: Sequence[tuple[Any, ArrayLike]] = (),
    keys: KeyScope = "sample",
    people: int | None = None,
    samples: int = 10,
    known_people: int = 50,
    known_attacks: bool = True,
    fmr: float = 0.001,
    seed: int = 0,
) -> Report:
    """Run the audit of `veilmatch audit` in this process, and return its report.

    `subjects` says whose each of the `embeddings` is.

    With no embeddings, the people are synthetic. `leaked` takes their place with two or more databases, each as its
    templates and their subjects. `people` and `samples` are the most subjects, and samples of each, to use.

    The report has a `headline`, the `figures` of report.json, and `write(folder)`. A notebook shows it as a page.
    """
    plan = Plan(
        _listed(schemes),
        _listed(adversaries),
        keys,
        fmr,
        seed=seed,
        known_people=known_people,
        known_attacks=known_attacks,
        in_process=True,
    )
    if leaked:
        if embeddings is not None or plan.schemes:
            raise InvalidInputError("leaked templates are taken as they are; leave out the embeddings and the schemes")
        dumps = {f"database {number}": _dump(*each) for number, each in enumerate(leaked, 1)}
        return leaks_report(leaks.audit_leaks(dumps, people, samples, plan), plan, list(dumps), {})
    people = run.USUAL_SUBJECTS[embeddings is None] if people is None else people
    if embeddings is None:
        data = dataset.Dataset.load(None, None, people, samples, seed)
    else:
        given = embeddings if isinstance(embeddings, Embeddings) else Embeddings(embeddings, subjects)
        if not given.labelled:
            raise InvalidInputError("say whose each embedding is, with `subjects`")
        dataset.check_sizes(people, samples)
        data = dataset.Dataset.of("embeddings", given, people, samples, seed)
    return audit_report(run.audit(data, plan), plan, data)


def _listed(given: Sequence[type | str] | type | str) -> list[type | str]:
    return list(given) if isinstance(given, Sequence) and not isinstance(given, str) else [given]


def _dump(templates: Any, subjects: ArrayLike) -> leaks.Dump:
    names = np.asarray(subjects).astype(str).ravel().tolist()
    try:
        values, lengths = filled(list(templates))
        usable = len(values) == len(names) and np.isfinite(values).all()
    except (TypeError, ValueError):
        usable = False
    if not usable:
        raise InvalidInputError("a leaked database needs a row of finite numbers, or bytes, for each of its subjects")
    found: dict[str, list[Codes]] = {}
    for name, row, length in zip(names, values, lengths, strict=True):
        found.setdefault(clean_name(name), []).append(row[:length])
    return found

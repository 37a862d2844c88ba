"""Several scores of the same pairs, used together. Each alone may show nothing where two show everything."""

from collections.abc import Callable, Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from veilmatch.evaluation.measures import folds
from veilmatch.evaluation.measures.leakage import HeldOut, held_out_rate
from veilmatch.evaluation.measures.regions import order_statistics, rank_bins
from veilmatch.evaluation.measures.scores import Scores
from veilmatch.shared.arrays import Codes, Floats

_MOST_TO_FIT = 30_000
_BINS = 250


def fit_classifier(mated: Codes, non_mated: Codes, rng: np.random.Generator) -> Callable[[Codes], Floats]:
    """Fits boosted trees on rows of scores.

    The function that it returns gives log-odds, with both classes weighted alike.
    """
    from sklearn.ensemble import HistGradientBoostingClassifier

    sides = [rows[rng.choice(len(rows), min(len(rows), _MOST_TO_FIT), replace=False)] for rows in (mated, non_mated)]
    fewest = min(map(len, sides))
    model = HistGradientBoostingClassifier(
        max_iter=30,
        learning_rate=0.2,
        max_leaf_nodes=8,
        min_samples_leaf=max(sum(map(len, sides)) // 100, min(10, fewest)),
        class_weight="balanced",
        early_stopping=False,
        random_state=0,
    )
    # The trees would find such bins themselves, but with class weights that takes longer than all the rest.
    fitted = np.vstack(sides)
    edges = np.nanquantile(fitted, np.linspace(0, 1, _BINS)[1:-1], axis=0, method="lower").T

    def binned(rows: Codes) -> Codes:
        return np.column_stack([np.searchsorted(*each) for each in zip(edges, rows.T, strict=True)])

    # OpenMP's threads spin while they wait, which on a busy machine makes this many times slower than one thread.
    with threadpool_limits(1):
        model.fit(binned(fitted), np.repeat([1, 0], list(map(len, sides))))

    def classify(rows: Codes) -> Floats:
        with threadpool_limits(1):
            parts = (binned(rows[at : at + 2**16]) for at in range(0, len(rows), 2**16))
            return np.concatenate([model.decision_function(part) for part in parts])

    return classify


def cross_fit_jointly(columns: Sequence[Scores], seed: int) -> HeldOut:
    """Fits a classifier on each half of the pairs, and tries it on the other half. It sees only each score's rank."""
    first, rng = columns[0], np.random.default_rng(seed)
    if min(len(side.scores) for side in first.sides) < 2:
        return HeldOut([])
    by_subject = folds.split_by_subject(first, rng)
    parts = by_subject or folds.split_at_random(first, rng)
    binned = [rank_bins(column, order_statistics(*(side.scores for side in column.sides))) for column in columns]
    features = np.column_stack([each[0] for each in binned]), np.column_stack([each[1] for each in binned])
    halves = []
    for trained, tested in ((0, 1), (1, 0)):
        mated_rows, non_mated_rows = (
            rows[folds.in_half(at, trained)] for rows, at in zip(features, parts, strict=True)
        )
        classify = fit_classifier(mated_rows, non_mated_rows, rng)
        rates = []
        for side, rows, at in zip(first.sides, features, parts, strict=True):
            chosen = folds.in_half(at, tested)
            rates.append(held_out_rate(classify(rows[chosen]) > 0, side, chosen, by_subject is not None))
        halves.append((rates[0], rates[1]))
    return HeldOut(halves)

"""Is the interval of the linkability estimate honest, and narrow enough to be useful? All data are synthetic.

python benchmarks/calibration.py [RUNS]
"""

import sys
from functools import partial

import numpy as np
from scipy.stats import norm

from veilmatch.evaluation import measures
from veilmatch.evaluation.auditing import batches, linking, verdicts
from veilmatch.evaluation.parallel import all_cores
from veilmatch.evaluation.population import synthesise
from veilmatch.shared.keys import Key
from veilmatch.shared.schemes.biohash import BioHash

Normal = tuple[float, float]
Found = tuple[float, float]
ROWS: list[tuple[Normal, Normal]] = [
    *(((mean, 0.5), (1, 0.5)) for mean in (1.1, 1.5, 2.0, 2.5, 1.7)),
    ((1, 0.5), (1, 1.75)),
]


def exact(mated: Normal, non_mated: Normal) -> float:
    grid = np.linspace(-15, 15, 600_001)
    return float(np.log2(np.trapezoid(np.maximum(norm.pdf(grid, *mated), norm.pdf(grid, *non_mated)), grid)))


def gaussian(mated: Normal, non_mated: Normal, count: int, seed: int) -> Found:
    rng = np.random.default_rng([seed, count])
    found = measures.linkability(rng.normal(*mated, count), rng.normal(*non_mated, count), seed=seed)
    return found.lower, found.upper


def unlinkable_templates(seed: int) -> Found:
    """Returns the most that the distances and the learned adversaries find in 400 BioHash templates, each with its own
    key."""
    people, scheme, secret = synthesise(100, seed, dimension=32), BioHash(32, 32), Key(bytes(32)).derive("run", seed)
    codes = np.vstack([scheme.encode(row[None], secret.derive("row", n)) for n, row in enumerate(people.vectors)])
    dealt = batches.deal(np.repeat(np.arange(100), 4), np.random.default_rng(seed))
    findings = verdicts.judge(
        dealt, [linking.without_keys(scheme, each, codes[each.rows], {}) for each in dealt], 1, seed
    )
    return max(each.assessment.linkability.lower for each in findings.each), findings.overall("templates").upper


def main(runs: int) -> None:
    cases = [("identical, 1,000", 0.0, partial(gaussian, (1, 0.5), (1, 0.5), 1_000))]
    cases += [
        (
            f"N{mated} against N{non_mated}, {count:,}",
            exact(mated, non_mated),
            partial(gaussian, mated, non_mated, count),
        )
        for count in (1_000, 10_000)
        for mated, non_mated in ROWS
    ]
    print(f"{runs:,} runs each\n{'scores a class':<46}     M  linkable  lower<=M  upper>=M  width")
    with all_cores() as pool:
        for name, truth, run in [*cases, ("unlinkable templates, 100 subjects", 0.0, partial(unlinkable_templates))]:
            lower, upper = np.transpose(list(pool.map(run, range(runs), chunksize=20)))
            shares = "".join(f"{each.mean():10.1%}" for each in (lower > 0, lower <= truth, upper >= truth))
            print(f"{name:<46}{truth:6.3f}{shares}{(upper - lower).mean():7.3f}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000)

"""Whether `simulate` predicts a site's waits, and how often `audit --protocol` raises a false alarm.

    python benchmarks/instruments.py site [QUERY [SECONDS]]
    python benchmarks/instruments.py alarms [RUNS [SHUFFLES]]

`site` plans 3,000 people and 20 doors, and then runs a new deployment at twice the rate. It needs a quiet machine.
`alarms` audits sealed verifications and searches of 60 people. It also judges each recording again with its visits
shuffled, which is much quicker than another run. The data are synthetic.
"""

import sys
from dataclasses import replace

import numpy as np

from veilmatch.evaluation.dataset import Dataset
from veilmatch.evaluation.exchanges import recording
from veilmatch.evaluation.exchanges.run import ask_all, judge
from veilmatch.evaluation.parallel import one_thread
from veilmatch.evaluation.simulation import rush
from veilmatch.evaluation.simulation.site import Site, running_site, simulate_site
from veilmatch.shared import schemes
from veilmatch.shared.progress import silent


def site(query: str = "verify", seconds: str = "120") -> None:
    data, rng = Dataset.load(None, None, 300, 4, 0), np.random.default_rng(1)
    planned = Site(3_000, 20, 3_000, query, seconds=float(seconds))  # type: ignore[arg-type]
    run = simulate_site(planned, data, 0)
    predicted = run.machine.waits(2 * planned.rate, planned.doors, 0, rng)
    with running_site(planned, data, rng, []) as (_, _, doors):
        real = rush.drive(doors.ask, 2 * planned.rate, planned.seconds, planned.doors, rng, silent).waits
    print(f"Other programs used {run.costs.cores_of_other_programs:.1f} cores during the plan.")
    for name, share in (("Median", 0.5), ("95th percentile", 0.95)):
        found = 1000 * np.quantile(real, share, method="inverted_cdf")
        if predicted is None:
            print(f"{name}: predicted saturation, measured {found:,.0f} ms")
        else:
            expected = 1000 * np.quantile(predicted, share)
            print(f"{name}: predicted {expected:,.0f} ms, measured {found:,.0f} ms: {expected / found:.2f} times")


def alarms(runs: str = "100", shuffles: str = "0") -> None:
    def alarmed(made: list[recording.Recording]) -> bool:
        answers = {about: answer for each in made for about, answer in ask_all(each, visitors).items()}
        return any(each.excess for each in judge(answers))

    def shuffled(made: recording.Recording) -> recording.Recording:
        order = rng.permutation(len(made.answered))
        return replace(made, views={party: [views[at] for at in order] for party, views in made.views.items()})

    vars(recording)["_SEALED"], rng, real, mixed = (True,), np.random.default_rng(0), 0, 0
    for seed in range(int(runs)):
        data = Dataset.load(None, None, 60, 3, seed, dimension=24, correlation=0.93)
        visitors, he = recording.Visitors.of(data), [schemes.named("he")(24)]
        with one_thread():
            made = list(
                recording.record(data, visitors, he, ["verify", "search"], 0.01, seed, [], silent, reveal_scores=False)
            )
            real += alarmed(made)
            mixed += sum(alarmed(list(map(shuffled, made))) for _ in range(int(shuffles)))
        print(f"Alarms: {real} in {seed + 1} runs, and {mixed} in {(seed + 1) * int(shuffles)} shuffles", flush=True)


if __name__ == "__main__":
    (site if sys.argv[1] == "site" else alarms)(*sys.argv[2:])

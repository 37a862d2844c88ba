"""Whom a group of 2,000 enrolled people lets in, through real services with blind decisions.

    python benchmarks/enrolled_group.py lfw.npz

The people are dealt into a cohort, members and strangers. The cohort calibrates the collection for 1% of strangers.
Each member's first sample is enrolled and their second, if any, is a probe. Each stranger tries once. Other deals
are then computed in the clear, since the share also depends on who is in the cohort and in the group. A stranger
who scores higher than the median member is counted apart: that may be a member under another name.
"""

import sys
from collections.abc import Sequence

import numpy as np
from deployed import new_deployment, services

from veilmatch import Client, Embeddings, Group
from veilmatch.client.fitting.calibration import calibrate
from veilmatch.evaluation.measures.rates import Rate
from veilmatch.shared.arrays import Booleans, Floats
from veilmatch.shared.keys import Key
from veilmatch.shared.ranking import threshold_at
from veilmatch.shared.schemes.quantised import Quantised

COHORT, MEMBERS, FMR, FPIR, DEALS = 1_000, 2_000, 0.001, 0.01, 20


class Deal:
    def __init__(self, everyone: Sequence[Floats], seed: int) -> None:
        people = [everyone[each] for each in np.random.default_rng(seed).permutation(len(everyone))]
        cohort, members = people[:COHORT], people[COHORT : COHORT + MEMBERS]
        self.cohort = Embeddings(np.vstack(cohort), np.repeat(range(COHORT), list(map(len, cohort))))
        self.members = Embeddings([rows[0] for rows in members], range(MEMBERS))
        self.returning = np.array([rows[1] for rows in members if len(rows) > 1])
        self.strangers = np.array([rows[0] for rows in people[COHORT + MEMBERS :]])

    def in_the_clear(self) -> tuple[Floats, Floats]:
        """Returns how far each stranger's best score is above the threshold, and each returning member's."""
        scheme, key = Quantised(self.cohort.dimension), Key.generate()
        fitted = calibrate(scheme, self.cohort, FMR, key, FPIR)
        gallery, strangers, returning = (
            scheme.encode(fitted.preprocessing.apply(rows), key)
            for rows in (self.members.vectors, self.strangers, self.returning)
        )
        threshold = threshold_at(list(fitted.search_thresholds), MEMBERS)
        first, second = (scheme.compare(gallery, each).max(axis=0) - threshold for each in (strangers, returning))
        return first, second


def admitted(group: Group, probes: Floats) -> Booleans:
    return np.array([group.verify(probe).accepted for probe in probes])


def share(hits: Booleans) -> str:
    low, high = Rate.of(hits, None).interval()
    return f"{hits.sum():,} of {len(hits):,}, which is {hits.mean():.2%} (95%: {low:.2%} to {high:.2%})"


def main() -> None:
    everyone = list(Embeddings.read(sys.argv[1]).by_subject().values())
    deal = Deal(everyone, 0)
    with new_deployment() as folder, services(folder), Client.from_profile(folder / "client") as client:
        staff = client.create_collection("staff", calibrate=deal.cohort, fmr=FMR, fpir=FPIR)
        group = staff.create_group("all", subjects=staff.enroll_many(deal.members))
        strangers, members = admitted(group, deal.strangers), admitted(group, deal.returning)
        print(
            f"Threshold {group.threshold:.4f}\nStrangers let in: {share(strangers)}\nMembers missed: {share(~members)}"
        )
        before = group.verify(deal.members.vectors[0]).accepted
        staff.revoke("0")
        print(f"A leaver is let in: {before} before revoking, {group.verify(deal.members.vectors[0]).accepted} after")
    clear = [Deal(everyone, seed).in_the_clear() for seed in range(DEALS)]
    unlike = (np.hstack(clear[0]) >= 0) != np.hstack([strangers, members])
    print(f"Decisions unlike those in the clear: {unlike.sum()}")
    rates = np.array([[np.mean(x) for x in (out >= 0, out > np.quantile(own, 0.5), own < 0)] for out, own in clear])
    for what, each in zip(
        ("strangers let in", "strangers who score as members", "members missed"), rates.T, strict=True
    ):
        print(f"In {DEALS} deals, {what}: {each.mean():.2%}, from {each.min():.2%} to {each.max():.2%}")


if __name__ == "__main__":
    main()

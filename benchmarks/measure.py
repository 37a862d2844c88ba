"""`measure` beside pyeer, on as many synthetic scores as the linkability paper has.

pip install pyeer "setuptools<81"
python benchmarks/measure.py
"""

import importlib
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import running

from veilmatch.evaluation.measures.scores import Scores
from veilmatch.evaluation.readers.score_files import ScoreFile
from veilmatch.evaluation.reports.measure import measure_report


def best_of_three(work: Callable[[], object]) -> float:
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def main() -> None:
    warnings.simplefilter("ignore")
    pyeer = importlib.import_module("pyeer.eer_info")
    rng = np.random.default_rng(0)
    mated, non_mated = rng.normal(0.6, 0.15, 1_500_000), rng.normal(0.1, 0.1, 2_200_000)
    file = ScoreFile("synthetic", {"score": Scores.of(mated, non_mated)}, (0, 0))
    given = ((mated.tolist(), non_mated.tolist()), (mated, non_mated))
    theirs = min(best_of_three(partial(pyeer.get_eer_stats, *scores)) for scores in given)
    ours = best_of_three(lambda: measure_report(file, None, 1, [], 0).as_json())
    print(f"statistics: pyeer {theirs:.2f} s, veilmatch {ours:.2f} s with intervals: {theirs / ours:.1f} times faster")

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for side, scores in (("mated", mated), ("non-mated", non_mated)):
            np.save(folder / f"{side}.npy", scores)
            np.savetxt(folder / f"{side}.txt", scores, "%.15g")
        labelled = np.column_stack(
            [np.repeat([1, 0], [len(mated), len(non_mated)]), np.concatenate([mated, non_mated])]
        )
        np.savetxt(folder / "labelled.txt", labelled, ("%d", "%.15g"))
        for label, arguments in (
            ("two .npy files", ["--mated", folder / "mated.npy", "--non-mated", folder / "non-mated.npy"]),
            ("two text files", ["--mated", folder / "mated.txt", "--non-mated", folder / "non-mated.txt"]),
            ("one labelled text file", [folder / "labelled.txt"]),
        ):
            usage = running.veilmatch("measure", *arguments)
            print(f"whole command, {label}: {usage.wall_seconds:.1f} s, {usage.peak_megabytes:.0f} MB")


if __name__ == "__main__":
    main()

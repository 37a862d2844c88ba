"""The whole of `reproduce`."""

from veilmatch.evaluation.parallel import all_cores
from veilmatch.evaluation.reproduction import (
    group_experiments,
    group_formulas,
    linkability_experiments,
    linkability_formulas,
)
from veilmatch.evaluation.reproduction.exhibits import Exhibit
from veilmatch.evaluation.reproduction.stand_ins import StandIns
from veilmatch.shared.progress import Progress, silent


def reproduce(stand_ins: StandIns, progress: Progress = silent) -> list[Exhibit]:
    """Returns every exhibit, in the order of the papers."""
    with all_cores() as pool:
        return [
            *linkability_formulas.exhibits(stand_ins.effort.gaussian_scores, stand_ins.seed),
            *linkability_experiments.exhibits(pool, stand_ins, progress),
            *group_formulas.exhibits(stand_ins.effort.correlations),
            *group_experiments.exhibits(pool, stand_ins, progress),
        ]

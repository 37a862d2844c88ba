"""Does the audit find what weak schemes leave behind, and leave sound ones alone?

    python benchmarks/adversaries.py weak lfw.npz     # 150 people with up to 4 samples each
    python benchmarks/adversaries.py sound [RUNS]     # small seeded runs on synthetic people

The schemes are those of examples/weak_schemes.py.
"""

import runpy
import sys
import time
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

from veilmatch import Embeddings, evaluation
from veilmatch.evaluation.parallel import all_cores
from veilmatch.evaluation.population import synthesise

SCHEMES = runpy.run_path(str(Path(__file__).parents[1] / "examples/weak_schemes.py"))
SOUND = ("OneTimePad", "SymbolPad", "Rotation")


def weak(path: str, name: str) -> str:
    start = time.process_time()
    figures: Any = evaluation.audit(Embeddings.read(path), schemes=SCHEMES[name], people=150, samples=4).figures
    scheme, cells = figures["schemes"][0], []
    for kind in ("known", "discovered"):
        results = [each for each in figures["results"] if (each["scheme"], each["kind"]) == (name, kind)]
        cells.append(cell(max(results, key=lambda each: each["linkability"]["lower"], default=None)))
    cells += [cell(scheme["worst"]["templates"]), cell(scheme["situations"]["re-issue"])]
    return f"{name:<20}{''.join(f'{each:<26}' for each in cells)}{time.process_time() - start:4.0f}"


def cell(found: Any) -> str:
    return (
        f"{found['linkability']['value']:.2f} {found['adversary']}" if found and found["verdict"] == "linkable" else "-"
    )


def called_linkable(seed: int) -> list[str]:
    """Returns the sound schemes that any adversary without the keys links, in any situation."""
    schemes = [type(name, (SCHEMES[name],), {"size": 32}) for name in SOUND]
    report = evaluation.audit(synthesise(120, seed, dimension=8), schemes=schemes, people=60, fmr=0.01, seed=seed)
    figures: Any = report.figures
    return [
        found["scheme"]
        for found in figures["schemes"]
        if any(each["verdict"] == "linkable" for each in (found["worst"]["templates"], *found["situations"].values()))
    ]


def main(what: str, argument: str = "100") -> None:
    with all_cores() as pool:
        if what == "sound":
            counts = Counter(name for names in pool.map(called_linkable, range(int(argument))) for name in names)
            for name in (*SOUND, "unprotected"):
                print(f"{name} was called linkable in {counts[name]} of {argument} runs")
        else:
            toys = [name for name, kind in SCHEMES.items() if isinstance(kind, type) and "protect" in vars(kind)]
            print(f"{'':<20}{'known families':<26}{'no hint':<26}{'worst':<26}{'at a re-issue':<26}s of CPU")
            for line in pool.map(partial(weak, argument), [name for name in toys if name != "Toy"]):
                print(line, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

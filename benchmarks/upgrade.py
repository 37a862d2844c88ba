"""How long `veilmatch upgrade` takes on synthetic templates that an earlier commit stored.

python benchmarks/upgrade.py COMMIT TEMPLATES DIMENSION
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import running
from deployed import services
from releases import DEPLOYMENT, answer, program, source_of

from veilmatch import Client


def main(commit: str, templates: str, dimension: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        with source_of(commit) as source, program(source, DEPLOYMENT, templates, dimension, "he") as earlier:
            folder = Path(shutil.copytree(answer(earlier)[0], Path(name, "deployment")))
        with services(folder), Client.from_profile(folder / "client") as client:
            seconds = running.veilmatch("upgrade", "--profile", folder / "client", every=0.2).wall_seconds
            assert client.collection("g").identify(np.load(folder / "probe.npy")).subjects == ["0"]
    print(f"{int(templates):,} templates in {seconds:.0f} s, which is {int(templates) / seconds:,.0f} a second")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""The ratio of the flood to the noise that it hides, with templates as the server stores them.

python -m tests.flooding [KEYS]
"""

import sys

import numpy as np

from tests.shared.encryption.reference import rotation_keys
from tests.shared.encryption.test_matching import margins
from veilmatch.shared.encryption.formats import SUITES
from veilmatch.shared.encryption.lanes import Layout
from veilmatch.shared.encryption.opening import generate_keys


def main(keys: int) -> None:
    layout = Layout(512, signs=False)
    for name, arrangement in (("verification", layout.singly()), ("search with 128 rotations", layout.packed(2_048))):
        for suite in SUITES:
            found = [margins(generate_keys(suite), arrangement) for _ in range(keys)]
            rotation_keys.cache_clear()
            for what, bits in zip(("scores", "a template's length"), np.transpose(found), strict=True):
                print(f"{suite.name}, {name}, {what}: least 2^{bits.min():.1f}, median 2^{np.median(bits):.1f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 40)

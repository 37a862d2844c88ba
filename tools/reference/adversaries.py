"""The page on the audit's adversaries and forged probes, from their docstrings."""

from collections.abc import Iterable

import numpy as np

from tools.reference.markdown import page, prose, table
from veilmatch.evaluation.auditing import forgery, inversion, verdicts
from veilmatch.evaluation.auditing.attacks import classic, practice
from veilmatch.evaluation.auditing.attacks.catalogue import BUILT_IN, TUNED
from veilmatch.evaluation.bare_schemes import Unprotected

_HEADER = ("Adversary", "What it does")


def write() -> str:
    fixed = [each for each in BUILT_IN if hasattr(each, "name") and each.name not in TUNED]
    distances = classic.distances(np.eye(2, dtype=np.int64), 2, np.array([0]), np.array([1]))
    without_keys = [_row([each.name], each) for each in fixed if each.knows == "templates"]
    without_keys += [_row(distances, classic.distances), _row(["learned", "joint"], verdicts.train_learners)]
    inversions = (each for scheme, each in inversion.ATTACKS.items() if scheme is not Unprotected)
    with_keys = [_row([name], attack) for name, attack in inversions]
    with_keys += [_row([each.name], each) for each in fixed if each.knows == "keys"]
    return page(
        "The audit's adversaries",
        "[What an audit can show](../explanation/audit-method.md) says how these are scored.",
        [
            "## Those that need no hint",
            "The audit runs the scheme's encoder under 768 keys, on made-up people who vary as your cohort does, and "
            "looks for what stays when only the key changes. If that links the tested people, the report says in words "
            "what it was.",
            _tuned("discovered"),
            "## Those for known families of flaws",
            "These also work on leaked templates. `--no-known-attacks` turns them off.",
            _tuned("known", "databases"),
            f"The adversaries of these two tables see the first {practice.LONGEST:,} values of a template, and are not "
            "run on ciphertexts.",
            "## Others without the keys",
            table(_HEADER, without_keys),
            "## Those with the keys",
            "These have all keys: the client's and, for an encrypted scheme, the decryption key. One that reconstructs "
            "embeddings links two templates by the cosine of their reconstructions.",
            table(_HEADER, with_keys),
            "## Forged probes",
            "The key holder checks each probe's length. It also encrypts the probe's pad again, and compares the hash "
            "with that of the ciphertext which the server got.",
            table(("Kind", "What the forger does"), (_row([kind], make) for kind, make in forgery.KINDS.items())),
            "A kind that cannot be made is left out of the report: `lanes differ` for a code of over 4,096 symbols, "
            "and `best wrapping` for one of two.",
        ],
    )


def _tuned(*families: str) -> str:
    return table(_HEADER, (_row([name], each.propose) for name, each in TUNED.items() if each.family in families))


def _row(names: Iterable[str], described: object) -> tuple[str, str]:
    return ", ".join(f"`{name}`" for name in names), prose(described.__doc__)

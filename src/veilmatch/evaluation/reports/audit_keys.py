"""What the report of `audit` says of the number of keys, and of the exceptions that cost it a figure."""

import math
from collections.abc import Sequence
from dataclasses import asdict

from veilmatch.evaluation.auditing.key_space import SEARCHABLE_BITS, KeySpace
from veilmatch.evaluation.auditing.plan import Audit, SchemeAudit
from veilmatch.evaluation.reports.document import Section, Table


def how_many(keys: KeySpace) -> str:
    if keys.estimated_bits is None:
        return f"at most {keys.most_bits:.0f} bits of key"
    count = float(f"{2**keys.estimated_bits:.2g}")
    return "one key" if count == 1 else f"about {count:,.0f} keys ({keys.estimated_bits:.0f} bits)"


def tables(schemes: Sequence[SchemeAudit]) -> list[Table]:
    rows = []
    for each in schemes:
        if (keys := each.key_space) and keys.keys_tried:
            verdict = "too few keys" if keys.too_few else "no fault found"
            found = "no two keys alike" if keys.most_bits is None else how_many(keys)
            counts = (f"{count:,}" for count in (math.floor(keys.confirmed_bits), keys.keys_tried, keys.equal_pairs))
            rows.append([each.name, verdict, found, *counts])
        elif each.has_keys:
            rows.append([each.name, "not measured", "–", "none", "–", "–"])
    columns = ["Scheme", "Verdict", "Found", "Bits confirmed", "Keys tried", "Pairs alike"]
    return [Table("Keys", columns, rows, 3)] if rows else []


def sections(schemes: Sequence[SchemeAudit]) -> list[Section]:
    explanation = (
        "The audit gives a scheme many random keys, and counts the pairs that have the same effect. 'Bits confirmed' "
        "is the lower end of a 95% interval: the audit cannot tell so many bits from 256, so read the scheme's source "
        f"for the rest. Keys are too few if there are at most {SEARCHABLE_BITS} bits of them, and fewer than a "
        "template has. The keys of homomorphic encryption are not counted, and neither are those of a scheme whose "
        "templates are random and whose matcher does not show which key made them."
    )
    return [Section("Keys", explanation, found)] if (found := tables(schemes)) else []


def keys_json(scheme: SchemeAudit) -> dict[str, object]:
    return {"key_space": scheme.key_space and asdict(scheme.key_space), "errors": errors(scheme)}


def errors(scheme: SchemeAudit) -> dict[str, str]:
    return {f"the adversary '{name}'": error for (name, _), error in scheme.findings.errors.items()} | {**scheme.errors}


def warnings(audit: Audit) -> list[str]:
    found = [f"{name} was not audited, since it raised an exception: {error}" for name, error in audit.lost.items()]
    return found + [
        f"An exception cost one part of the audit of {each.name}, {figure}: {error}"
        for each in audit.schemes
        for figure, error in errors(each).items()
    ]

"""All the built-in adversaries."""

from collections.abc import Callable, Iterable

from veilmatch.evaluation.auditing.adversaries import Adversary, Family
from veilmatch.evaluation.auditing.attacks import (
    basis,
    databases,
    features,
    few_keys,
    fixed,
    keyed,
    known,
    moves,
    overlaps,
    products,
    span,
)
from veilmatch.evaluation.auditing.attacks.choosing import Candidate, Tuned
from veilmatch.evaluation.auditing.attacks.practice import Practice


def _tuned(
    name: str, family: Family, propose: Callable[[Practice], Iterable[Candidate]], *, every_reading: bool = True
) -> type[Tuned]:
    members = {"name": name, "family": family, "propose": staticmethod(propose), "every_reading": every_reading}
    return type(name, (Tuned,), members)


BUILT_IN: tuple[type[Adversary], ...] = (
    fixed.BlockWeights,
    fixed.XorOffsets,
    keyed.Reconstruction,
    keyed.Probing,
    keyed.WinningCounts,
    fixed.Usual,
    _tuned("surviving-features", "discovered", features.surviving_features),
    _tuned("surviving-pairs", "discovered", products.surviving_pairs),
    _tuned("key-span", "discovered", span.key_span),
    _tuned("key-moves", "discovered", moves.key_moves),
    _tuned("key-axes", "discovered", basis.key_axes, every_reading=False),
    _tuned("few-keys", "discovered", few_keys.few_keys, every_reading=False),
    _tuned("magnitudes", "known", known.magnitudes),
    _tuned("sorted-values", "known", known.sorted_values),
    _tuned("shifts", "known", known.shifts),
    _tuned("block-pairings", "known", known.block_pairings),
    _tuned("repeated-key", "known", known.repeated_key),
    _tuned("substitution", "known", known.substitution),
    _tuned("decodability", "known", known.decodability),
    _tuned("combinations", "known", known.combinations),
    _tuned("common-points", "known", overlaps.common_points),
    _tuned("shared-substrings", "known", overlaps.shared_substrings),
    _tuned("lengths", "known", overlaps.lengths),
    _tuned("field-lengths", "known", overlaps.field_lengths, every_reading=False),
    _tuned("known-people", "databases", databases.known_people, every_reading=False),
    _tuned("moved-positions", "databases", databases.moved_positions, every_reading=False),
)
TUNED = {each.name: each for each in BUILT_IN if issubclass(each, Tuned)}

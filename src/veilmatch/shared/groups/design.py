"""The kinds of group, and the rules about them that the client and the server share."""

from dataclasses import dataclass

import numpy as np

from veilmatch.shared import limits
from veilmatch.shared.encryption.formats import SLOTS
from veilmatch.shared.encryption.lanes import ROWS_A_BLOCK
from veilmatch.shared.errors import InvalidInputError

EXACT = "exact"
AGGREGATES = ("dense", "sparse", "two-sided")
METHODS = (*AGGREGATES, EXACT)
ENROLLED = "enrolled"
"""The method of a group that is a list of subjects. It stores no template, and so has no `Design`."""
THRESHOLD_SIZES = 2 ** np.arange(13)
"""An exact group has a threshold for each of these sizes, since more members give an impostor more chances."""
UNCHANGEABLE = (
    "an aggregate's members cannot change, because two versions under one key give away the code of the member by "
    "which they differ; make the group again with `replace`, which draws a new key, or use the method 'exact'"
)
FOLLOWS_ITS_COLLECTION = (
    "a group of enrolled people has the threshold of a search among its members; change it with `collection update`"
)


@dataclass(frozen=True)
class Design:
    method: str
    encrypted: bool = True
    length: int | None = None
    surjection: str = "types"

    def __post_init__(self) -> None:
        for_aggregates = not self.encrypted or self.length is not None or self.surjection != "types"
        if check_method(self.method) == EXACT and for_aggregates:
            raise InvalidInputError(
                "an exact group is always encrypted, and has no code length or surjection; "
                f"those are for the methods {', '.join(AGGREGATES)}"
            )
        if self.length is not None:
            limits.check_range("the code's length", self.length, limits.CODE_LENGTHS)

    @property
    def label(self) -> str:
        return self.method if self.method == EXACT else f"{self.method}, {'encrypted' if self.encrypted else 'clear'}"

    def code_length(self, dimension: int) -> int:
        """Returns the length of a code. An aggregate has the paper's m = 8d, unless another length was chosen."""
        return dimension if self.method == EXACT else self.length or min(8 * dimension, limits.CODE_LENGTHS[-1])


def check_method(method: str) -> str:
    if method not in METHODS:
        raise InvalidInputError(f"there is no group method {method[:40]!r}; choose from {', '.join(METHODS)}")
    return method


def capacity(dimension: int) -> int:
    """Returns the most members that an exact group can have."""
    return min(SLOTS // dimension * ROWS_A_BLOCK, limits.GROUP_SIZES[-1])


def check_capacity(size: int, dimension: int) -> None:
    if size > capacity(dimension) or dimension > SLOTS:
        raise InvalidInputError(
            f"an exact group of {dimension:,} dimensions holds at most {capacity(dimension):,} members, not {size:,}; "
            "split it, or reduce the dimension"
        )

"""One aspect of a photo's quality, on a scale that all aspects share."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Measure:
    value: float
    limit: float
    """A photo is poor if its value lies beyond this, as seen from `usual`."""
    usual: float
    """The value that a good photo has, roughly."""
    fault: str
    """What is wrong with a photo that is beyond the limit, and what to do about it."""

    @property
    def quality(self) -> float:
        """It is 0 at the limit, 1 at the usual value, and negative for a poor photo."""
        return (self.value - self.limit) / (self.usual - self.limit)

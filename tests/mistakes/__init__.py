"""Each module here lists, as MISTAKES, wrong versions of security checks with the test that must catch each."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Mistake:
    name: str
    source: str
    right: str
    wrong: str
    test: str
    """A file under tests/, a colon, and words that the name of exactly one of its tests has."""


def in_file(source: str, *mistakes: tuple[str, str, str, str]) -> list[Mistake]:
    """Each row is a name, the right code, the wrong code, and the test that must fail."""
    return [Mistake(name, source, *rest) for name, *rest in mistakes]

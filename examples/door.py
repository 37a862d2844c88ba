"""A door that admits the members of a group from a photo, and trusts nothing but the signed decision.

    veilmatch collection create staff --extractor sface
    veilmatch enroll staff --from photos
    veilmatch group create staff night-shift --subjects-from rota.csv --json    # prints the pseudonym
    python examples/door.py deploy/client staff night-shift PSEUDONYM visitor.jpg

The camera holds the client's profile. The door holds public keys and the group's pseudonym, so a camera that lies,
or that replays an earlier answer, does not open it. Neither of them learns which member came.
"""

import argparse
import os
import sys
from collections.abc import Callable
from pathlib import Path

import veilmatch


class Door:
    def __init__(self, decision_keys: Path, collection: str, pseudonym: str) -> None:
        self._checker = veilmatch.RelyingParty.from_file(decision_keys)
        self._collection, self._pseudonym = collection, pseudonym

    def admits(self, camera: Callable[[bytes], str]) -> bool:
        """`camera` is given a nonce, and returns a decision's token. A forged or replayed one raises."""
        nonce = os.urandom(16)
        try:
            self._checker.require_match(
                camera(nonce),
                collection=self._collection,
                pseudonym=self._pseudonym,
                nonce=nonce,
                max_age=30,
                purpose="group",
            )
        except veilmatch.NoMatchError:
            return False
        return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("profile", "collection", "group", "pseudonym", "photo"):
        parser.add_argument(name)
    given = parser.parse_args()
    try:
        door = Door(Path(given.profile, "jwks.json"), given.collection, given.pseudonym)
        # Whoever stands at the door is nearer than the people behind them.
        with veilmatch.Client.from_profile(given.profile, largest_face=True) as client:
            group = client.collection(given.collection).group(given.group)
            admitted = door.admits(lambda nonce: group.verify(given.photo, nonce=nonce).token)
    except veilmatch.UnusablePhotoError as error:
        print(f"Please try again: {error}")
        return 2
    except veilmatch.ModelError as error:
        print(f"The camera is out of order: {error}")
        return 3
    except veilmatch.VeilmatchError as error:
        print(f"The door stays shut: {error}")
        return 3
    print("Come in." if admitted else "Members only.")
    return 0 if admitted else 1


if __name__ == "__main__":
    sys.exit(main())

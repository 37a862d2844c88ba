"""The client's part: encrypt under the key holder's public key."""

from collections.abc import Iterable

from veilmatch.shared.arrays import Integers
from veilmatch.shared.encryption import seal
from veilmatch.shared.encryption.formats import Ciphertext, PublicKey
from veilmatch.shared.encryption.lanes import MOST_PIECES
from veilmatch.shared.encryption.stock import Stock


class Encryptor:
    """Adds slots to an encryption of zero, which `prepare_one` can make ahead."""

    def __init__(self, key: PublicKey) -> None:
        self.key = key
        self._zeros = Stock(lambda: seal.zero(key), MOST_PIECES + 1)

    def encrypt(self, slots: Integers) -> Ciphertext:
        engine, native = seal.engine(self.key.suite), self._zeros.take()
        engine.evaluator.add_plain_inplace(native, engine.encode(slots))
        return Ciphertext(self.key.suite, self.key.key_id, engine.dump(native))

    def prepare_one(self) -> bool:
        """Makes one encryption of zero. Returns False, and makes none, if enough are ready."""
        return self._zeros.add_one()


def encrypt(key: PublicKey, slots: Integers) -> Ciphertext:
    return Encryptor(key).encrypt(slots)


def encrypt_all(key: PublicKey, each: Iterable[Integers]) -> list[Ciphertext]:
    return [encrypt(key, slots) for slots in each]


def subtract(ciphertext: Ciphertext, slots: Integers) -> Ciphertext:
    engine = seal.engine(ciphertext.suite)
    native = engine.load(ciphertext.coefficients)
    engine.evaluator.sub_plain_inplace(native, engine.encode(slots))
    return Ciphertext(ciphertext.suite, ciphertext.key_id, engine.dump(native))

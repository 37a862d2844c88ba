"""What one worker process keeps and computes. It holds public keys and ciphertexts, and nothing else."""

from collections.abc import Sequence

from veilmatch.shared.arrays import Integers
from veilmatch.shared.encryption.formats import Ciphertext, Product, PublicKey
from veilmatch.shared.encryption.lanes import Layout
from veilmatch.shared.encryption.matching import Loaded, Multiplier, Row


class Arithmetic:
    def __init__(self) -> None:
        self._multipliers: dict[bytes, Multiplier] = {}
        self._kept: dict[bytes, Loaded] = {}

    def prepare_one(self) -> bool:
        return any(multiplier.prepare_one() for multiplier in self._multipliers.values())

    def learn(self, key: PublicKey) -> None:
        self._multipliers[key.key_id] = Multiplier(key)

    def keep(self, name: bytes, ciphertexts: Sequence[Ciphertext], *, often: bool = True) -> None:
        self._kept[name] = self._multipliers[ciphertexts[0].key_id].load(ciphertexts, often=often)

    def forget(self, name: bytes) -> None:
        """Drops the block, probe or key that has this name."""
        self._kept.pop(name, None)
        self._multipliers.pop(name, None)

    def check(self, layout: Layout, code: Sequence[Ciphertext], lanes: Integers | None = None) -> list[Product]:
        multiplier = self._multipliers[code[0].key_id]
        return multiplier.checks(layout, multiplier.load(code), lanes)

    def row_scores(self, layout: Layout, probe: Ciphertext, rows: Sequence[Row]) -> list[Product]:
        return self._multipliers[probe.key_id].row_scores(layout, probe, rows)

    def checks(self, key_id: bytes, layout: Layout, probe: bytes) -> list[Product]:
        return self._multipliers[key_id].checks(layout, self._kept[probe])

    def scores(
        self, key_id: bytes, layout: Layout, probe: bytes, block: bytes, lanes: Integers | None
    ) -> list[Product]:
        return [self._multipliers[key_id].scores(layout, self._kept[probe], self._kept[block], lanes)]

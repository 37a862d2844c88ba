"""The ciphertexts of one repacking, signed one by one, so that their carrier cannot change, mix or reorder them."""

from collections.abc import Iterable, Iterator

from veilmatch.shared.encryption.formats import Ciphertext
from veilmatch.shared.errors import Reason, RefusedError
from veilmatch.shared.signing import Signer, open_signed
from veilmatch.v1 import common_pb2
from veilmatch.v1 import maintenance_pb2 as pb

INCOMPLETE = "the repacking was altered on its way: a part is forged, missing or out of order"


def wrap(signer: Signer, repack_id: bytes, ciphertexts: Iterable[Ciphertext]) -> Iterator[common_pb2.Signed]:
    for index, ciphertext in enumerate(ciphertexts):
        yield signer.sign(pb.RepackItem(repack_id=repack_id, index=index, coefficients=ciphertext.coefficients))


def unwrap(parcels: Iterable[common_pb2.Signed], sender: bytes, repack_id: bytes = b"") -> Iterator[pb.RepackItem]:
    """All are of `repack_id` or, if that is not given, of the first one's. The caller counts them."""
    for index, parcel in enumerate(parcels):
        item = open_signed(parcel, pb.RepackItem, [sender])
        if item is None or (item.index, item.repack_id) != (index, repack_id or item.repack_id):
            raise RefusedError(INCOMPLETE, Reason.RESULT_INVALID)
        repack_id = item.repack_id
        yield item

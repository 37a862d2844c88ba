from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from veilmatch import Key

SECRET = bytes(range(32))


def test_no_two_seals_share_a_nonce():
    """Two messages under one key and nonce give away their XOR, and let anyone forge a third."""
    kept = Key(SECRET)
    sealed = [key.encrypt(b"message", b"context") for _ in range(100) for key in (kept, Key(SECRET))]
    assert len({each[:12] for each in sealed}) == len(sealed)
    assert {AESGCM(SECRET).decrypt(each[:12], each[12:], b"context") for each in sealed} == {b"message"}

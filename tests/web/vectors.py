"""The vectors that hold both languages to one format. Their keys protect nothing.

After adding one, run: python -m tests.web.vectors
"""

import base64
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from veilmatch import Key
from veilmatch.client.decisions import DecisionKeys, jwks_of
from veilmatch.shared.protocol import sealed, tokens
from veilmatch.shared.schemes.quantised import quantise
from veilmatch.shared.signing import Signer
from veilmatch.shared.vectors import Preprocessing
from veilmatch.v1 import common_pb2, sealed_pb2

FILE = Path(__file__).parents[2] / "web/test/vectors.json"
SERVER, KEYHOLDER = Signer(bytes(range(32))), Signer(bytes(range(1, 33)))
OWNERS = {"client": Key(bytes(range(2, 34))), "server": Key(bytes(range(3, 35)))}
NONCE, TIME = b"0123456789abcdef", 1_800_000_000
_MEAN = np.arange(6) / 64 - 1 / 32
SAMPLES = {
    "centred": ("verify", b"", [0.31, -1.2, 0.05, 2.5, -0.7, 0.0], Preprocessing(_MEAN)),
    "equal remainders": ("enroll", b"", [(-1) ** (n // 3) for n in range(40)], Preprocessing.identity(40)),
    "huge": ("identify", b"", [1e200, -2e200, 3e200, 4e200, 5e200], Preprocessing.identity(5)),
    "a group": (
        "verify",
        bytes(16),
        [3, 1, -4, 1, -5, 9],
        Preprocessing(_MEAN, (np.arange(24).reshape(6, 4) % 7 - 3) / 4),
    ),
}


def challenge_of(purpose, key_id, preprocessing):
    terms = sealed_pb2.Terms(
        collection_id=bytes(range(16)), pseudonym=b"\n\x0b" * (purpose != "identify"), key_id=key_id, nonce=NONCE
    )
    server_key = sealed.share_key(SimpleNamespace(signer=SERVER, share_secret=lambda: OWNERS["server"]))
    made = sealed.challenge(purpose, terms, OWNERS["client"], server_key, preprocessing, b"\x01")
    return made.model_copy(update={"expires_at": TIME})


def parse(text):
    return sealed_pb2.SealedSample.FromString(base64.urlsafe_b64decode(text + "=="))


def _sample(name, purpose, key_id, embedding, preprocessing):
    given, row = challenge_of(purpose, key_id, preprocessing), np.array(embedding, float)
    text = sealed.seal(row, given, [SERVER.public_key])
    return {
        "name": name,
        "embedding": embedding,
        "challenge": given.model_dump(mode="json"),
        "code": quantise(preprocessing.apply(row[None]))[0].tolist(),
        "info": {role: sealed._info(role, parse(text).terms).hex() for role in OWNERS},
        "sealed_by_python": text,
    }


def _token(signer, accepted, purpose=common_pb2.PURPOSE_VERIFY_SUBJECT, pseudonym=b"\n\x0b", **more):
    claim = {"purpose": purpose, "collection": "staff", "pseudonym": pseudonym, "nonce": NONCE}
    return tokens.issue(signer, common_pb2.Decision(claim=claim, accepted=accepted, issued_at=TIME, **more))


def make():
    keys = DecisionKeys(server=SERVER.public_key, keyholder=KEYHOLDER.public_key)
    return {
        "keys": keys.model_dump(mode="json", include={"server", "keyholder"}),
        "jwks": json.loads(jwks_of(keys.keyholder_keys)),
        "private_keys": {role: sealed._private_key(key).private_bytes_raw().hex() for role, key in OWNERS.items()},
        "samples": [_sample(name, *each) for name, each in SAMPLES.items()],
        "decisions": {
            "issued_at": TIME,
            "match": _token(KEYHOLDER, True),
            "by_the_server": _token(SERVER, True),
            "member": _token(KEYHOLDER, True, common_pb2.PURPOSE_VERIFY_MEMBER),
            "no_match": _token(KEYHOLDER, False),
            "found": _token(KEYHOLDER, True, common_pb2.PURPOSE_IDENTIFY, b"", candidates=[{"pseudonym": b"\x0c\r"}]),
        },
    }


if __name__ == "__main__":
    FILE.write_text(json.dumps(make(), indent=1) + "\n")

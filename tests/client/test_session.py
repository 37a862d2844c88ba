"""A client takes from the key holder only the public key that it asked for."""

import pytest

from tests.shared.encryption.reference import keys
from veilmatch import Client, RefusedError
from veilmatch.shared import wire
from veilmatch.shared.encryption.formats import Suite
from veilmatch.v1.keyholder_pb2 import GetPublicKeyResponse


def test_a_public_key_with_another_id_is_refused_and_not_kept(deployment, monkeypatch):
    other = GetPublicKeyResponse(key=wire.public_key_message(keys(Suite.BGV)[0]))
    with Client.from_profile(deployment.profile) as client:
        session = client._session
        key_id = session.keys_in_use()[1].keys[0].key_id
        with monkeypatch.context() as patch:
            patch.setattr(session.keyholder, "call", lambda method, request: other)
            for call in (session.public_key, session.party.public_key):
                with pytest.raises(RefusedError, match="another key than the one asked for") as refused:
                    call(key_id)
                assert refused.value.reason == "RESULT_INVALID"
        assert session.public_key(key_id).key_id == key_id

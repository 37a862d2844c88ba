"""The exchanges between a client, the server and the key holder, with no network and no database.

docs/specification/protocol.md specifies them.
`verification`, `search`, `approval`, `repacking`, `rotation` and `decisions` each show
one from top to bottom. They are built from `splitting` and `sealed`, which bring a sample in, `results`, which says
when the key holder decrypts, and `blind`, which decides without a score. `parties` says what each party holds.

Three rules hold throughout. The server never calls the key holder, since it could then read templates bit by bit.
Nothing is multiplied that the key holder was free to choose, since a crafted row would show it every probe. Nothing is
decrypted that a client was free to choose, since the answers would show it the decryption key.
"""

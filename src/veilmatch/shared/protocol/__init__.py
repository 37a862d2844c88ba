"""The exchanges between a client, the server and the key holder, with no network and no database.

Each of `verification`, `blind`, `search`, `sealed`, `decisions`, `repacking`, `rotation` and `inspection` shows one
exchange from top to bottom. `parties` says what each party holds, `protection` how codes travel, and `results` when the
key holder decrypts.

Two rules hold throughout. The server never calls the key holder, since it could then read templates bit by bit. The key
holder never makes a ciphertext that is multiplied with a template, since a crafted one would show it the template.
"""

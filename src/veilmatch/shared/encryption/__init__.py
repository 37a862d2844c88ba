"""Inner products under homomorphic encryption. docs/specification/protocol.md specifies all of it.

A code fills a lane of slots (`lanes`), so the sum of a lane of a slot-by-slot product is a score. `encrypting` makes
ciphertexts from seeds. The server multiplies, masks and floods (`matching`), and the key holder decrypts (`opening`)
and reads the sums (`checks`). `locks` lets a score be compared with the threshold although nobody knows it.

`ring` and `kernel` have the arithmetic that needs no secret key. Keys, decryption and BFV's product are SEAL's.
"""

"""Inner products under homomorphic encryption, with no rotations and no evaluation keys.

The client encrypts (`encrypting`), the server multiplies and masks (`matching`), and the key holder decrypts
(`opening`) and reads the sums (`checks`). A code fills a lane of slots (`lanes`), so the sum of a lane of the
slot-by-slot product is the score. A uniform mask hides every slot, and the key holder is told only its sums.
`locks` lets a score be compared with the threshold although nobody knows it.
"""

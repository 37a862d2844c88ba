"""A tag stands for a pseudonym wherever that may outlive the person: in logs, history and the list of leavers.

A pseudonym can be decrypted. Its first 16 bytes are AES-SIV's keyed hash of the name, which cannot. So a tag leads
back to a name only while the server still has the pseudonym. With the client secret, a guessed name can be confirmed.
"""

TAG_BYTES = 16


def tag_of(pseudonym: bytes) -> bytes:
    return pseudonym[:TAG_BYTES]

"""Reading a pipe more than once.

A derived node may come before its source, so a verdict can take a second look at the input.
What has passed is kept in a nameless temporary file, under a key that never leaves memory:
withheld text must not reach the disk in clear.
"""

import tempfile
from collections.abc import Iterator
from itertools import count

from cryptography.hazmat.primitives.ciphers.aead import AESGCM


class Spool:
    def __init__(self, pipe: Iterator[bytes]) -> None:
        self._pipe = pipe
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - closed by `close`
        self._cipher = AESGCM(AESGCM.generate_key(256))
        self._offsets = [0]

    def chunks(self) -> Iterator[bytes]:
        """The pipe's chunks from the first. Several of these iterators can be under way."""
        for number in count():
            nonce = number.to_bytes(12)
            start = self._file.seek(self._offsets[number])
            if number + 1 < len(self._offsets):
                sealed = self._file.read(self._offsets[number + 1] - start)
                yield self._cipher.decrypt(nonce, sealed, None)
            elif chunk := next(self._pipe, b""):
                written = self._file.write(self._cipher.encrypt(nonce, chunk, None))
                self._offsets.append(start + written)
                yield chunk
            else:
                return

    def close(self) -> None:
        self._file.close()

"""A recording on its way in. Some containers keep their index at the end, so it all comes first."""

import asyncio
import contextlib
import tempfile

from paraserve.errors import OverloadedError, TooLargeError

_BYTES_IN_MEMORY = 1 << 20


class Upload:
    """Beyond a megabyte, it waits in a temporary file that has no name."""

    def __init__(self, most_mb: int) -> None:
        self.file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        self._most_mb = most_mb
        self._size = 0

    async def write(self, part: bytes) -> None:
        self._size += len(part)
        if self._size > self._most_mb << 20:
            raise TooLargeError(
                f"The upload is over {self._most_mb} MB; compress it, or raise --max-upload-mb."
            )
        if self._size <= _BYTES_IN_MEMORY:
            self.file.write(part)
            return
        try:
            await asyncio.to_thread(self._store, part)
        except OSError as error:
            raise OverloadedError(
                f"The server cannot store the upload: {error.strerror}."
            ) from error

    def close(self) -> None:
        with contextlib.suppress(OSError):  # A full disk has been reported already.
            self.file.close()

    def _store(self, part: bytes) -> None:
        self.file.write(part)
        self.file.flush()

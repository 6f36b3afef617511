"""A recording on its way in. Some containers keep their index at the end, so it all comes first."""

import contextlib
import tempfile

from paraserve.errors import OverloadedError, TooLargeError
from paraserve.limits.lease import Lease

_BYTES_IN_MEMORY = 1 << 20


class Upload:
    """Beyond a megabyte, it waits in a temporary file that has no name."""

    def __init__(self, lease: Lease) -> None:
        self.file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        self._lease = lease
        self._max_mb = lease.limits.upload_mb
        self._memory = lease.hold_message()
        self._disk = lease.hold(lease.budgets.spool)
        self._size = 0

    def expect(self, size: int) -> None:
        """Refuses at once a size that could not be taken."""
        self._check_size(size)
        if size > _BYTES_IN_MEMORY:
            self._lease.check(self._disk.budget, size)

    async def write(self, part: bytes) -> None:
        self._size += len(part)
        if part:
            self._lease.note_audio()
        self._check_size(self._size)
        if self._size <= _BYTES_IN_MEMORY:
            self._memory.resize(self._size)
            self.file.write(part)
            return
        self._memory.close()
        self._disk.resize(self._size)
        try:
            await self._lease.run_bulk(self._store, part)
        except OSError as error:
            raise OverloadedError(
                f"The server cannot store the upload: {error.strerror}."
            ) from error

    def close(self) -> None:
        self._memory.close()
        self._disk.close()
        with contextlib.suppress(OSError):  # A full disk has been reported already.
            self.file.close()

    def _check_size(self, size: int) -> None:
        if size > self._max_mb << 20:
            raise TooLargeError(
                f"The upload is over {self._max_mb} MB; compress it, or raise --max-upload-mb."
            )

    def _store(self, part: bytes) -> None:
        self.file.write(part)
        self.file.flush()

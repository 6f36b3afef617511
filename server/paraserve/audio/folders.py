"""Lists the files in a folder that a command was given."""

import logging
from collections import deque
from pathlib import Path

log = logging.getLogger(__name__)


def visible_files(folder: Path) -> list[Path]:
    """At any depth, and through links. A broken link is listed, so that it can be reported."""
    found: list[Path] = []
    seen: set[Path] = set()
    waiting = deque([folder])
    while waiting:
        current = waiting.popleft()
        if current.resolve() in seen:
            continue
        seen.add(current.resolve())
        try:
            for path in sorted(current.iterdir()):
                if path.name.startswith("."):
                    continue
                if path.is_file() or not path.exists():
                    found.append(path)
                elif path.resolve() in folder.resolve().parents:
                    log.warning("Skipping %s, which links to a folder above %s.", path, folder)
                elif path.is_dir() and path.is_symlink():
                    waiting.append(path)  # Last, so a folder that is also here keeps its own name.
                elif path.is_dir():
                    waiting.appendleft(path)
        except OSError as error:
            log.warning("Skipping files in %s: %s.", current, error.strerror)
    return sorted(found)

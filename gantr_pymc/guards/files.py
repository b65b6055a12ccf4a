"""Writing a file so that a failure leaves the old one whole."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a draft to write, which takes the place of ``path`` only once it is complete."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {target.parent} to write {target.name} in.")
    # A rename would replace these, though they could not be opened for writing.
    if target.exists() and not target.is_file():
        raise FileExistsError(f"{target} is not an ordinary file, so it is left as it is.")
    if target.exists() and not (target.stat().st_mode & 0o222 and os.access(target, os.W_OK)):
        raise PermissionError(f"{target} is read-only, so it is left as it is.")
    # Beside the target, because a rename is atomic only within one file system.
    with tempfile.TemporaryDirectory(prefix=".gantr-", dir=target.parent) as folder:
        draft = Path(folder) / target.name
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if target.is_file():
            shutil.copymode(target, draft)
        draft.replace(target)

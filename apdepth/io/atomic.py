"""Writes that either finish or leave the destination as it was."""

import errno
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def explaining_full_disk(path: Path) -> Iterator[None]:
    """Give advice when writing to `path` fails for lack of room. The error keeps the number `errno.ENOSPC`."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        advice = "The disk is full. What was there is unchanged. Free some space or choose another disk, and run again"
        raise OSError(errno.ENOSPC, advice, str(path)) from error


def _hidden_sibling(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    # The suffix stays, because NumPy and Pillow choose the format by it.
    return path.with_name(f".partial-{uuid.uuid4().hex[:16]}{path.suffix}")


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` when the block succeeds."""
    scratch = _hidden_sibling(path)
    try:
        with explaining_full_disk(path):
            yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def staged_files(folder: Path, last: str) -> Iterator[Path]:
    """Yield a scratch folder whose files replace those of `folder` when the block succeeds, ending with `last`."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
        yield Path(scratch)
        files = [path.relative_to(scratch) for path in Path(scratch).rglob("*") if path.is_file()]
        for file in sorted(files, key=lambda path: path.name == last):
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            Path(scratch, file).replace(folder / file)


def require_vacant(path: Path) -> None:
    """Refuse a destination that already holds something."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise FileExistsError(f"{path} already exists and is not empty. Choose another folder, or remove it.")


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch folder that becomes `path`, which must be absent or empty, when the block succeeds."""
    require_vacant(path)
    path = path.resolve()
    scratch = _hidden_sibling(path)
    scratch.mkdir()
    try:
        yield scratch
        if path.exists():
            path.rmdir()
        scratch.rename(path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)

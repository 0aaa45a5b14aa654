"""Where each file lies inside a tar, so that it can be read without unpacking."""

import posixpath
import tarfile
from pathlib import Path

from apdepth.errors import InputError


def index_tar(path: Path) -> dict[str, tuple[int, int]]:
    """Map each member's name, without a leading `./`, to its offset and size in bytes."""
    spans: dict[str, tuple[int, int]] = {}
    links: dict[str, str] = {}
    with path.open("rb") as stream:
        try:
            archive = tarfile.TarFile(fileobj=stream)
        except tarfile.ReadError as error:
            raise InputError(
                f"{path} is not a plain tar ({error}). Unpack a zip or a compressed tar, which cannot be read in place."
            ) from error
        last = "its first member"
        try:
            for member in archive:
                last = posixpath.normpath(member.name)
                if member.isfile():
                    spans[last] = (member.offset_data, member.size)
                elif member.islnk():
                    links[last] = posixpath.normpath(member.linkname)
                elif member.issym():
                    links[last] = posixpath.normpath(posixpath.join(posixpath.dirname(last), member.linkname))
            # tarfile takes a missing or damaged header for the end of the archive; a real end is a block of zeros.
            stream.seek(archive.offset)
            is_whole = stream.read(tarfile.BLOCKSIZE) == bytes(tarfile.BLOCKSIZE)
        except tarfile.ReadError:
            is_whole = False
    if not is_whole:
        raise InputError(f"{path} is truncated or damaged: it breaks off at {last}. Download it again.")
    return spans | {name: spans[target] for name, target in links.items() if target in spans}

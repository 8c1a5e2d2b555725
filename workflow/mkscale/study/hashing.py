"""Content hashes, since Snakemake does not look inside a large input."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from mkscale.files import replacing
from mkscale.study.layout import CACHE


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def content_hash(paths: Sequence[Path]) -> str:
    """A hash of files or folders, which are read again only when sizes or times have changed."""
    files = {
        f"{index}/{file.relative_to(path).as_posix()}": file
        for index, path in enumerate(paths)
        for file in _files(path)
    }
    stats = [
        (name, str(file.absolute()), (stat := file.stat()).st_size, stat.st_ctime_ns)
        for name, file in files.items()
    ]
    note = CACHE / "hashes" / digest(stats)
    if not note.exists():
        hashes = {}
        for name, file in files.items():
            with file.open("rb") as content:
                hashes[name] = hashlib.file_digest(content, "sha256").hexdigest()
        with replacing(note) as partial:
            partial.write_text(digest(hashes))
    return note.read_text()


def _files(path: Path) -> Iterator[Path]:
    if path.is_dir():
        for child in sorted(path.iterdir()):
            yield from _files(child)
    elif path.name != ".DS_Store":
        yield path

"""A folder of tables and reports, in which only simstudy's own, unchanged files are ever replaced or deleted.

The folder holds a record of the SHA-256 hash of each file that was written there.
"""

import hashlib
import json
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from simstudy.analysis.reports.unrecorded import looks_like_ours
from simstudy.errors import InputError, listing

RECORD = ".simstudy-files.json"
EARLIER = "earlier"  # the subfolder that keeps the unrecorded tables and reports of a study


class Output:
    """A folder to write to. Creating the object checks every name that may be written, and changes nothing on disk.

    `names` are relative to the folder, and may be globs. The `inputs` are never replaced, whoever wrote them. If the
    folder is that of the `study`, tables and reports that have our form but no record are moved aside when replaced.
    """

    def __init__(
        self, folder: str | Path, names: Iterable[str], inputs: Iterable[Path] = (), study: Path | None = None
    ) -> None:
        self.folder, names = Path(folder), list(names)
        self.written: list[str] = []
        with self._as_input_errors():
            for parent in {parent for name in names for parent in (self.folder / name).parents}:
                if parent.exists(follow_symlinks=False) and not parent.is_dir():
                    raise InputError(f"Cannot write to '{parent}': it is not a folder. Choose another.")
            self._inputs = [path for path in inputs if path.exists()]
            present = [found for name in names for found in self._matching(name)]
            in_study = bool(present) and study is not None and study.exists() and self.folder.samefile(study)
            record = self._record()
            self._unrecorded = {
                name for name in present if in_study and name not in record and looks_like_ours(self.folder / name)
            }
            self._check(present)

    def write(self, name: str, content: str | bytes) -> Path:
        data, path = content.encode() if isinstance(content, str) else content, self.folder / name
        with self._as_input_errors():
            self._check([name])  # a fit can take hours
            self._move_aside(name)
            path.parent.mkdir(parents=True, exist_ok=True)
            # The record comes first and keeps the last hash, so that an interruption leaves no file unrecorded.
            record = self._record()
            record[name] = [*([_digest(path.read_bytes())] if path.exists() else []), _digest(data)]
            _replace(self.folder / RECORD, json.dumps(record, indent=1).encode())
            _replace(path, data)
        self.written.append(name)
        return path

    def remove_stale(self, *names: str) -> None:
        """Delete what an earlier call left under these names or globs, so that it cannot pass for this one's."""
        with self._as_input_errors():
            for name in {found for glob in names for found in self._matching(glob)} - set(self.written):
                self._move_aside(name)
                if not self._objection(name):
                    (self.folder / name).unlink(missing_ok=True)

    def _matching(self, name: str) -> list[str]:
        return sorted(path.relative_to(self.folder).as_posix() for path in self.folder.glob(name))

    def _check(self, names: list[str]) -> None:
        if found := [f"{self.folder / name} ({why})" for name in names if (why := self._objection(name))]:
            raise InputError(
                f"These would be replaced: {listing(found, 6)}. Move or delete them, or write to another folder."
            )

    def _objection(self, name: str) -> str:
        """Why this file must stay as it is, or '' if it need not."""
        path = self.folder / name
        if not path.exists(follow_symlinks=False) or name in self._unrecorded:
            return ""
        if path.exists() and any(path.samefile(other) for other in self._inputs):
            return "an input of this command"
        hashes = self._record().get(name)
        if not isinstance(hashes, list) or not path.is_file(follow_symlinks=False):
            return "simstudy has no record of writing it"
        return "" if _digest(path.read_bytes()) in hashes else "changed since simstudy wrote it"

    def _move_aside(self, name: str) -> None:
        """Move an unrecorded file to `EARLIER`. It is kept, as without a hash nobody can tell if it was edited."""
        if name in self._unrecorded:
            path, target = self.folder / name, self.folder / EARLIER / name
            if target.exists(follow_symlinks=False):
                target = target.with_stem(f"{target.stem}-{uuid.uuid4().hex[:8]}")
            target.parent.mkdir(parents=True, exist_ok=True)
            path.rename(target)
            self._unrecorded.remove(name)

    def _record(self) -> dict[str, list[str]]:
        """The recorded hashes by file name. They are read anew each time, since another command may be writing here."""
        try:
            record = json.loads((self.folder / RECORD).read_bytes())
        except FileNotFoundError, ValueError:
            return {}
        return record if isinstance(record, dict) else {}

    @contextmanager
    def _as_input_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(f"Cannot write to '{self.folder}': {error.strerror}. Choose another.") from None


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _replace(path: Path, data: bytes) -> None:
    """Replace a file atomically, so that it appears whole and another hard link to the old one keeps its content."""
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        temporary.write_bytes(data)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)

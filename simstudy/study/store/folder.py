"""A folder of results. Every file is named by the hash of its bytes, appears whole, and never changes.

That needs no lock: two writers can at worst save the same fit twice, and readers count it once.
"""

import hashlib
import json
import os
import re
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from simstudy.errors import InputError, RunError
from simstudy.study.store.chunks import stored_keys, with_keys
from simstudy.study.store.compatibility import check_compatible
from simstudy.study.store.manifest import cell_keys
from simstudy.study.store.migrations import FORMAT, Manifest, migrate

_SUFFIXES = {"manifests": ".json", "chunks": ".parquet"}
_DAY = 24 * 3600


class Store:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.damaged: set[Path] = set()
        self._known: dict[Path, Any] = {}  # what each sound file holds

    @classmethod
    def existing(cls, folder: str | Path) -> Store:
        """The store in a folder that must already hold a study."""
        store = cls(folder)
        if not store.manifests():
            reason = "its manifest is damaged. Run the study again" if store.damaged else "it holds no manifest"
            raise InputError(f"Cannot read a study from '{folder}': {reason}.")
        return store

    def manifests(self) -> list[Manifest]:
        return list(self.manifest_files().values())

    def manifest_files(self) -> dict[Path, Manifest]:
        """Each undamaged manifest by its path, migrated to the current format."""
        found = self._scan("manifests", lambda data: migrate(json.loads(data)))
        for manifest in found.values():
            if manifest["format"] > FORMAT:
                raise InputError(f"'{self.folder}' is in format {manifest['format']}, which needs a newer simstudy.")
        return found

    def chunks(self) -> dict[Path, dict[str, np.ndarray]]:
        """For each undamaged chunk's path, the replications that it holds, by cell key."""
        return self._scan("chunks", stored_keys)

    def finished(self) -> dict[str, np.ndarray]:
        """The stored replications, sorted, by cell key."""
        parts: dict[str, list[np.ndarray]] = {}
        for keys in self.chunks().values():
            for cell, replications in keys.items():
                parts.setdefault(cell, []).append(replications)
        for aliases in cell_keys(self.manifests()).values():
            if arrays := [array for key in aliases for array in parts.get(key, ())]:
                parts |= dict.fromkeys(aliases, arrays)
        return {cell: np.unique(np.concatenate(arrays)) for cell, arrays in parts.items()}

    def register(self, manifest: Manifest) -> None:
        """Add a plan to the folder, unless it specifies a stored condition or method differently."""
        self.check([manifest])
        if manifest in self.manifests():
            return
        path = self.save("manifests", json.dumps(manifest, indent=1, ensure_ascii=False).encode())
        try:
            self.check()  # another study may have come in between
        except InputError:
            path.unlink(missing_ok=True)
            raise

    def check(self, *others: Sequence[Manifest]) -> None:
        """Refuse plans that are not one study. Each of `others` is the manifests of one run or one other folder."""
        check_compatible([self.manifests(), *others], self.folder)

    def save(self, kind: str, data: bytes) -> Path:
        """Write a file into `manifests` or `chunks` atomically, and return its path."""
        path = self.folder / kind / _name(data, kind)
        # Parquet readers skip a name that starts with a dot.
        temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with temporary.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(path)
        except OSError as error:
            with suppress(OSError):
                temporary.unlink()
            raise RunError(f"Cannot save results in '{self.folder}': {error.strerror}.") from None
        _sync_folder(path.parent)
        return path

    def tidy(self) -> Iterator[str]:
        """Move damaged files to damaged/, yielding a note for each, and remove killed writers' temporary files."""
        self.manifests(), self.chunks()
        for path in sorted(self.damaged):
            (self.folder / "damaged").mkdir(exist_ok=True)
            with suppress(FileNotFoundError):  # another run was quicker
                path.replace(self.folder / "damaged" / path.name)
            yield f"{path} was damaged. It is now in damaged/, and what this run needs of it is computed again."
        self.damaged.clear()
        for path in self.folder.glob("chunks/.*.tmp"):
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < time.time() - _DAY:
                    path.unlink()

    def _scan(self, kind: str, decode: Any) -> dict[Path, Any]:
        """The decoded content of each file of this kind, by path. A file that fails its hash is added to `damaged`."""

        def read(path: Path) -> None:
            with suppress(FileNotFoundError):
                data = path.read_bytes()
                if path.name == _name(data, kind):
                    self._known[path] = decode(data)
                else:
                    self.damaged.add(path)

        paths = sorted((self.folder / kind).glob(f"[!.]*{_SUFFIXES[kind]}"))
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(read, [path for path in paths if path not in self._known]))
        return {path: self._known[path] for path in paths if path in self._known}


def merge(sources: list[Path], out: Path) -> tuple[int, list[str]]:
    """Copy what `out` lacks from other folders of the same study. Returns the number of new chunks, and warnings."""
    target, stores = Store(out), [Store.existing(source) for source in sources]
    target.check(*(store.manifests() for store in stores))
    warnings, before = list(target.tidy()), len(target.chunks())
    for store in stores:
        _copy(store, target)
    warnings += [f"{path} is damaged, and was left out." for store in stores for path in sorted(store.damaged)]
    return len(target.chunks()) - before, warnings


def _copy(source: Store, target: Store) -> None:
    """Copy the manifests and chunks that the target lacks.

    A cell that two releases began apart has two keys. The copies get the target's, so that any reader sees one.
    """
    ours = cell_keys(target.manifests())
    keys = {key: ours[cell][0] for cell, own in cell_keys(source.manifests()).items() if cell in ours for key in own}
    present = {path.name for path in [*target.manifest_files(), *target.chunks()]}
    for path in [*source.manifest_files(), *source.chunks()]:
        if path.name in present:
            continue
        kind, data = path.parent.name, path.read_bytes()
        if kind == "chunks":
            data = with_keys(data, keys)
        else:
            data = re.sub(r'(?<="key": ")\w+', lambda key: keys.get(key[0], key[0]), data.decode()).encode()
        if _name(data, kind) not in present:
            target.save(kind, data)


def _name(data: bytes, kind: str) -> str:
    return hashlib.sha256(data).hexdigest()[:32] + _SUFFIXES[kind]


def _sync_folder(folder: Path) -> None:
    """Make a rename survive a power cut. Some file systems cannot, and the fits would then be computed again."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

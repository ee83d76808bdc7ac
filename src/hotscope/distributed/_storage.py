"""Local paths and URLs, and the little that is done to both."""

from __future__ import annotations

import contextlib
import importlib
import os
import pathlib
import re
import shutil
import stat
import time
from typing import Any, Protocol

StrPath = str | os.PathLike[str]

_POLL_SECONDS = 0.1
_SCHEME = r"[A-Za-z][A-Za-z0-9+.-]+:"
# What pathlib, abspath or a stray space makes of a URL.
_MANGLED_URL = re.compile(
    rf"(\A\s*{_SCHEME}|[/\\](gs|gcs|s3a?|az|abfss?|hdfs|https?|memory):)[/\\]"
)


def as_text(path: StrPath) -> str:
    # cloudpathlib's fspath is a local copy. Its URL lacks the object's endpoint and credentials.
    has_client = not isinstance(path, (str, pathlib.PurePath)) or hasattr(path, "storage_options")
    if has_client and is_url(url := str(path)) and not url.startswith("file://"):
        raise TypeError(
            f"a {type(path).__name__} is not a local path. Pass str(path), and configure the "
            "store's endpoint and credentials in fsspec"
        )
    text = os.fspath(path) if isinstance(path, (str, os.PathLike)) else None
    if not isinstance(text, str):
        raise TypeError(f"a path must be a str or a PathLike, not {path!r}")
    if not is_url(text) and _MANGLED_URL.search(text):
        raise ValueError(
            f"{text!r} looks like a URL that was treated as a path; pass it as a plain string"
        )
    if re.match(r"~([/\\]|\Z)", text):
        raise ValueError(f"{text!r} would make a folder named '~'; use os.path.expanduser")
    return text


def like(original: StrPath, text: str) -> Any:
    """Return `text` as the kind of path that the caller gave."""
    is_pathlib = isinstance(original, pathlib.PurePath) and not is_url(text)
    return type(original)(text) if is_pathlib else text  # type: ignore[call-arg]


def is_url(path: str) -> bool:
    return re.match(rf"({_SCHEME}:)*{_SCHEME}//", path) is not None


def split(path: str) -> tuple[str, str]:
    """Split off the last name, past any trailing `/` or `/.`. The first part keeps its slash.

    `..` is left alone: after a symbolic link, only the file system knows what it means.
    """
    slashes = "/" if os.sep == "/" or is_url(path) else r"/\\"
    trimmed = re.sub(rf"(?<=[^{slashes}:])([{slashes}]\.?)+\Z", "", path)
    name = re.split(f"[{slashes}]", trimmed)[-1]
    return trimmed[: len(trimmed) - len(name)], name


def join(folder: str, name: str) -> str:
    if is_url(folder):
        return folder + name if folder.endswith("/") else f"{folder}/{name}"
    return os.path.join(folder, name)


class Storage(Protocol):
    def make_directory(self, path: str) -> None: ...
    def is_link(self, path: str) -> bool: ...
    def remove_directory(self, path: str) -> None:
        """Remove `path` if it is a directory. Follow no link, and create nothing."""


class LocalStorage:
    def make_directory(self, path: str) -> None:
        os.makedirs(path or os.curdir, exist_ok=True)

    def is_link(self, path: str) -> bool:
        return os.path.islink(path)

    def remove_directory(self, path: str) -> None:
        if is_real_directory(path):
            remove_local(path)


def is_real_directory(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def remove_local(path: str) -> None:
    """Remove a file, a link or a tree, if it is there."""
    with contextlib.suppress(FileNotFoundError):
        if not is_real_directory(path):
            os.unlink(path)
            return
        try:
            shutil.rmtree(path)
        except PermissionError:
            _make_writable(path)
            shutil.rmtree(path)


def _make_writable(directory: str) -> None:
    os.chmod(directory, stat.S_IRWXU)
    with os.scandir(directory) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                _make_writable(entry.path)
            elif os.name == "nt" and not entry.is_symlink():
                os.chmod(entry.path, stat.S_IWRITE)


class RemoteStorage:
    """A file system of fsspec's. Its bulk methods expand `*` and `[`, so they are not used."""

    def __init__(self, url: str) -> None:
        try:
            self._url_to_fs = importlib.import_module("fsspec.core").url_to_fs
        except ImportError as error:
            raise ImportError(
                f"the URL {url!r} needs the fsspec package; install it with `pip install "
                "hotscope[fsspec]`"
            ) from error
        self.fs = self._url_to_fs(url)[0]
        # A cache, as in `filecache::s3://`, would answer for the store, and out of date.
        self._caches = []
        while hasattr(type(self.fs), "pop_from_cache"):
            self._caches.append(self.fs)
            self.fs = self.fs.fs

    def inner_path(self, url: str) -> str:
        path: str = self._url_to_fs(url)[1]
        return path

    def _has_protocol(self, protocol: str) -> bool:
        own = self.fs.protocol
        return protocol in ((own,) if isinstance(own, str) else own)

    @property
    def is_local(self) -> bool:
        return self._has_protocol("file")

    def copy(self, source: str, target: str) -> None:
        """Copy on the server, and return once the copy is whole."""
        self.fs.cp_file(source, target)
        if failure := self.await_copy(target):
            raise OSError(f"the copy to {target!r} has {failure}")

    def await_copy(self, target: str) -> str | None:
        """Return why the last copy to `target` failed. adlfs returns while one is still pending."""
        if not self._has_protocol("abfs"):
            return None
        blob = self.fs.service_client.get_blob_client(*self.fs.split_path(target)[:2])
        run = importlib.import_module("fsspec.asyn").sync
        while (copy := run(self.fs.loop, blob.get_blob_properties).copy).status == "pending":
            time.sleep(_POLL_SECONDS)
        has_failed = copy.status in ("failed", "aborted")
        return f"{copy.status}: {copy.status_description}" if has_failed else None

    def forget_copies(self, inner: str) -> None:
        """Drop what this machine's caches hold of a checkpoint that was replaced."""
        for cache in self._caches:
            for file in self.fs.find(inner):
                cache.pop_from_cache(file)
                # simplecache keeps no list of its copies, and so has none to pop.
                if isinstance(copy := getattr(cache, "_check_file", bool)(file), str):
                    remove_local(copy)

    def make_directory(self, path: str) -> None:
        self.make_inner_directory(self.inner_path(path))

    def make_inner_directory(self, inner: str) -> None:
        # An object store has no directories, and would make a bucket of a mistyped name.
        if not hasattr(self.fs, "split_path"):
            self.fs.makedirs(inner, exist_ok=True)

    def is_link(self, path: str) -> bool:
        return self.is_local and os.path.islink(self.inner_path(path))

    def remove_directory(self, path: str) -> None:
        inner = self.inner_path(path)
        if self.is_local:
            LocalStorage().remove_directory(inner)
            return
        self.fs.invalidate_cache()
        if self.fs.isdir(inner):
            self.remove(inner)

    def _find(self, inner: str, **options: bool) -> dict[str, dict[str, Any]]:
        self.fs.invalidate_cache()
        if self.fs.isfile(inner):  # for which adlfs' `find` gives no details
            return {inner: self.fs.info(inner)}
        found: dict[str, dict[str, Any]] = self.fs.find(inner, detail=True, **options)
        return found

    def sizes(self, inner: str) -> dict[str, int]:
        """Map each file at or below `inner` to its size."""
        found = self._find(inner)
        return {name: info["size"] for name, info in found.items() if not name.endswith("/")}

    def remove(self, inner: str) -> None:
        found = self._find(inner, withdirs=True)
        for name in sorted(found, reverse=True):
            if found[name]["type"] == "directory":
                # On an object store it ceases to exist with its last file.
                with contextlib.suppress(OSError, ValueError):
                    self.fs.rmdir(name)
            else:
                with contextlib.suppress(FileNotFoundError):
                    self.fs.rm_file(name)


def storage_for(path: str) -> Storage:
    return RemoteStorage(path) if is_url(path) else LocalStorage()

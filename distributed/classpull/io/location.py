"""A file or folder, on disk or behind a URI, that is only ever written whole."""

import fcntl
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import pyarrow as pa
from pyarrow import fs

from classpull.errors import InputError


@dataclass(frozen=True)
class Location:
    system: fs.FileSystem
    path: str

    @classmethod
    def of(cls, where: str | os.PathLike[str] | Location) -> Location:
        """Local paths become absolute, because Ray's workers run in other directories."""
        if isinstance(where, Location):
            return where
        if "://" not in str(where):
            return cls(fs.LocalFileSystem(), str(Path(where).expanduser().resolve()))
        try:
            system, path = fs.FileSystem.from_uri(str(where))
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"Cannot open the {str(where).partition('://')[0]} URI: {error}") from None
        return cls(system, path.rstrip("/"))

    def __truediv__(self, name: str) -> Location:
        return Location(self.system, f"{self.path}/{name}")

    def __str__(self) -> str:
        return self.path if self.is_local else f"{self.system.type_name}://{self.path}"

    @property
    def is_local(self) -> bool:
        return self.system.type_name == "local"

    @property
    def is_object_store(self) -> bool:
        """There, making a folder takes rights to the whole bucket, and a move is a copy of 5 GB at most."""
        return self.system.type_name in ("s3", "gcs")

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.path).suffix.lower()

    @property
    def size(self) -> int:
        return self.system.get_file_info(self.path).size

    def exists(self) -> bool:
        return self.system.get_file_info(self.path).type != fs.FileType.NotFound

    def is_folder(self) -> bool:
        return self.system.get_file_info(self.path).type == fs.FileType.Directory

    def is_unused(self) -> bool:
        """Whether nothing is here, or only an empty folder."""
        return not self.exists() or (self.is_folder() and not self.system.get_file_info(fs.FileSelector(self.path)))

    def contains(self, other: Location) -> bool:
        same_system = self.system.type_name == other.system.type_name
        return same_system and PurePosixPath(other.path).is_relative_to(self.path)

    def files(self) -> list[str]:
        """The paths of all files below, relative and sorted, without hidden ones."""
        found = self.system.get_file_info(fs.FileSelector(self.path, recursive=True))
        names = (info.path.removeprefix(self.path + "/") for info in found if info.is_file)
        return sorted(name for name in names if not name.startswith(".") and "/." not in name)

    def open(self) -> pa.NativeFile:
        return self.system.open_input_file(self.path)

    def stream(self) -> pa.NativeFile:
        """The content from start to end, unpacked if the name ends in .gz."""
        return self.system.open_input_stream(self.path)

    def read(self) -> bytes:
        with self.open() as stream:
            return stream.read()

    def write(self, content: bytes | str) -> None:
        with self.writing() as stream:
            stream.write(content.encode() if isinstance(content, str) else content)

    @contextmanager
    def writing(self) -> Iterator[pa.NativeFile]:
        """A stream whose bytes replace this file only if the block ends well."""
        if self.is_object_store:  # an upload is whole or absent, but a stream that fails would still be closed
            with tempfile.NamedTemporaryFile() as spool:
                with pa.OSFile(spool.name, "wb") as stream:
                    yield stream
                fs.copy_files(spool.name, self.path, fs.LocalFileSystem(), self.system, chunk_size=16 << 20)
            return
        folder, _, name = self.path.rpartition("/")
        draft = f"{folder}/.{name}.{secrets.token_hex(4)}.part"
        try:
            self.system.create_dir(folder or "/")
            with self.system.open_output_stream(draft, compression=None) as stream:
                yield stream
            if self.is_local:
                with Path(draft).open("rb") as written:
                    os.fsync(written.fileno())
                with suppress(OSError):  # a private file stays private when it is replaced
                    shutil.copymode(self.path, draft)
            self.system.move(draft, self.path)
        except BaseException:
            with suppress(OSError):
                self.system.delete_file(draft)
            raise

    def remove_folder(self) -> None:
        with suppress(FileNotFoundError):
            self.system.delete_dir(self.path)

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            if self.is_local:
                Path(self.path).rmdir()
            elif self.is_unused():
                self.system.delete_dir(self.path)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Create this folder, and hold it against other runs where the filesystem has locks."""
        try:
            if self.is_object_store:  # learn now whether the results could be written
                (probe := self / f".{secrets.token_hex(4)}").write("")
                self.system.delete_file(probe.path)
            else:
                self.system.create_dir(self.path)
        except OSError as error:
            raise InputError(f"Cannot use {self} as the output folder: {error}") from None
        if not self.is_local:
            yield
            return
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"Another run is writing to {self}. Wait for it, or choose another --out.") from None
            except OSError:  # some network filesystems cannot lock a folder
                pass
            yield
        finally:
            os.close(descriptor)

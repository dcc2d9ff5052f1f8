"""A ledger as one file: an uncompressed zip that is read in place and never unpacked."""

import re
import struct
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from fl_core.errors import InputError
from fl_core.tensorfile import Bytes
from ledger.chain.blocks import Signed
from ledger.chain.encoding import MAX_BLOCK_BYTES
from ledger.chain.files import durable
from ledger.sources.folder import map_file
from ledger.sources.source import BlobRef, Source, blobs_of, damaged, read_blob, signed_checkpoint, walk

_NAME = re.compile(r"blocks|checkpoint|blobs/[0-9a-f]{64}")
_FRAME = struct.Struct(">I64s")  # before each body: its length and its signature
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ZIP64_EXTRA, _ALIGNMENT = 20, 64


class Bundle:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._entries: dict[str, memoryview] | None = None

    def blocks(self) -> Iterator[Signed]:
        data, at = self._entry("blocks") or b"", 0
        while at < len(data):
            if at + _FRAME.size > len(data):
                raise damaged("its list of blocks is cut short")
            size, signature = _FRAME.unpack_from(data, at)
            start, at = at + _FRAME.size, at + _FRAME.size + size
            if size > MAX_BLOCK_BYTES or at > len(data):
                raise damaged(f"a block claims {size} bytes")
            yield Signed(bytes(data[start:at]), signature)

    def blob(self, digest: bytes) -> Bytes | None:
        return self._entry(f"blobs/{digest.hex()}")

    def checkpoint(self, size: int) -> str | None:
        note = self._entry("checkpoint")
        return None if note is None else str(note[: 2**16], "utf-8", "replace")

    def _entry(self, name: str) -> memoryview | None:
        if self._entries is None:
            try:
                self._entries = self._index()
            except (
                zipfile.BadZipFile,
                ValueError,
                struct.error,
                NotImplementedError,
                OverflowError,
            ) as error:
                raise damaged(f"it is not a whole bundle ({error})") from error
        return self._entries.get(name)

    def _index(self) -> dict[str, memoryview]:
        whole, entries = map_file(self._path), dict[str, memoryview]()
        with zipfile.ZipFile(self._path) as archive:
            for info in archive.infolist():
                if not _NAME.fullmatch(info.orig_filename) or info.filename in entries:
                    raise ValueError(f"it has an unexpected or repeated entry, {info.orig_filename[:80]!r}")
                if info.compress_type != zipfile.ZIP_STORED or info.compress_size != info.file_size:
                    raise ValueError(f"{info.filename} is compressed")
                magic, name_size, extra_size = _LOCAL_HEADER.unpack_from(whole, info.header_offset)
                start = info.header_offset + _LOCAL_HEADER.size + name_size + extra_size
                if magic != b"PK\x03\x04" or info.header_offset < 0 or start + info.file_size > len(whole):
                    raise ValueError(f"{info.filename} lies outside the file")
                if start % _ALIGNMENT:
                    raise ValueError(f"{info.filename} is not aligned; was the bundle repacked?")
                entries[info.filename] = whole[start : start + info.file_size]
        return entries


def export(source: Source, path: Path, *, chain_only: bool = False) -> int:
    """Write the blocks committed so far and, unless `chain_only`, their blobs. Returns how many blocks.

    Only what the chain names is copied, and each part is checked on the way.
    """
    if path.exists() or not path.parent.is_dir():
        raise InputError(f"cannot write {path}: it exists already, or its folder does not")
    mode = 0o666 if chain_only else 0o600
    with durable(path, mode) as file, zipfile.ZipFile(file, "w") as archive:

        def entry(name: str) -> IO[bytes]:
            """Padded so that its data can be memory-mapped as tensors."""
            info = zipfile.ZipInfo(name)
            padding = -(file.tell() + _LOCAL_HEADER.size + len(name) + _ZIP64_EXTRA + 4) % _ALIGNMENT
            info.extra, info.external_attr = struct.pack("<HH", 0xD935, padding) + bytes(padding), 0o600 << 16
            return archive.open(info, "w", force_zip64=True)

        wanted: dict[bytes, BlobRef] = {}
        with entry("blocks") as out:
            for chain, block, signed in walk(source):
                out.write(_FRAME.pack(len(signed.body), signed.signature) + signed.body)
                wanted |= {} if chain_only else {ref.digest: ref for ref in blobs_of(block, chain)}
        if note := signed_checkpoint(source, chain):
            with entry("checkpoint") as out:
                out.write(note.encode())
        for digest, ref in wanted.items():
            with entry(f"blobs/{digest.hex()}") as out:
                out.write(read_blob(source, ref))
    return chain.size

"""Compression, with a checksum so that damage is never read as text."""

import sys
import threading

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Unreadable = zstd.ZstdError


class _Compressors(threading.local):
    """Making a compressor costs more than compressing a message."""

    def __init__(self) -> None:
        level, checksum = (
            zstd.CompressionParameter.compression_level,
            zstd.CompressionParameter.checksum_flag,
        )
        self.own = zstd.ZstdCompressor(options={level: 1, checksum: 1})


_compressors = _Compressors()


def pack(data: bytes) -> bytes:
    return _compressors.own.compress(data, zstd.ZstdCompressor.FLUSH_FRAME)


def unpack(data: bytes) -> bytes:
    return zstd.decompress(data)

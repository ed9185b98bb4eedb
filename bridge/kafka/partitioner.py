"""Which partition a key's messages are in. The same as Java's default, and librdkafka's `murmur2_random`."""

import struct

_SEED, _MIX, _MASK = 0x9747B28C, 0x5BD1E995, 0xFFFFFFFF


def partition_of(key: bytes, partitions: int) -> int:
    """librdkafka computes this only while it sends a message."""
    words = len(key) // 4
    value = _SEED ^ len(key)
    for word in struct.unpack_from(f"<{words}I", key):
        word = word * _MIX & _MASK
        value = (value * _MIX ^ (word ^ word >> 24) * _MIX) & _MASK
    if rest := key[4 * words :]:
        value = (value ^ int.from_bytes(rest, "little")) * _MIX & _MASK
    value = (value ^ value >> 13) * _MIX & _MASK
    return ((value ^ value >> 15) & 0x7FFFFFFF) % partitions

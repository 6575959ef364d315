"""The CRC-8 of Sensirion's and Aosong's sensors."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable


def compute_crc(data: "Iterable[int]") -> int:
    """Return the CRC of `data`, which is 0 if `data` ends in its own CRC."""
    crc = 0xFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc << 1 ^ 0x131) if crc & 0x80 else crc << 1
    return crc


def decode_words(data: bytes) -> "list[int]":
    """Return the 16-bit words in `data`, each followed by a CRC. Raises ValueError on a bad CRC."""
    words = []
    for start in range(0, len(data), 3):
        if compute_crc(data[start : start + 3]):
            raise ValueError
        words.append(data[start] << 8 | data[start + 1])
    return words

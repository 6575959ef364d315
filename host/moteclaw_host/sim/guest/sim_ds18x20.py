"""`ds18x20`, for the DS18B20, DS18S20 and DS1822."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from sim_onewire import OneWire


class DS18X20:
    def __init__(self, onewire: "OneWire") -> None:
        self.ow, self.buf = onewire, bytearray(9)

    def scan(self) -> "list[bytearray]":
        return [rom for rom in self.ow.scan() if rom[0] in (0x10, 0x22, 0x28)]

    def convert_temp(self) -> None:
        self.ow.send(True, b"\xcc\x44")

    def read_scratch(self, rom: bytes) -> bytearray:
        self.buf[:] = self.ow.send(True, b"\x55" + rom + b"\xbe", 9)
        if self.ow.crc8(self.buf):
            raise Exception("CRC error")
        return self.buf

    def write_scratch(self, rom: bytes, buf: bytes) -> None:
        self.ow.send(True, b"\x55" + rom + b"\x4e" + buf)

    def read_temp(self, rom: bytes) -> float:
        buf = self.read_scratch(rom)
        register = (int.from_bytes(buf[:2], "little") ^ 0x8000) - 0x8000
        return (register >> 1) + 0.75 - buf[6] / buf[7] if rom[0] == 0x10 else register / 16

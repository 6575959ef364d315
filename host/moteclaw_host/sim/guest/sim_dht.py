"""Simulates `dht`. As with the real driver, a measurement blocks the board for 272 ms."""

import sim_time
from sim_host import call
from sim_machine import _get_pin_id


def dht_readinto(pin: object, buffer: bytearray) -> None:
    sim_time.sleep_ms(272)
    buffer[:] = bytes(call("bus_dht_read", _get_pin_id(pin)))


class DHT11:
    def __init__(self, pin: object) -> None:
        self.pin, self.buf = pin, bytearray(5)

    def measure(self) -> None:
        dht_readinto(self.pin, self.buf)
        if sum(self.buf[:4]) % 256 != self.buf[4]:
            raise Exception("checksum error")

    def humidity(self) -> float:
        return self.buf[0]

    def temperature(self) -> float:
        return self.buf[2]


class DHT22:
    __init__, measure = DHT11.__init__, DHT11.measure

    def humidity(self) -> float:
        return int.from_bytes(self.buf[:2], "big") * 0.1

    def temperature(self) -> float:
        sign, tenths = divmod(int.from_bytes(self.buf[2:4], "big"), 0x8000)
        return tenths * (-0.1 if sign else 0.1)

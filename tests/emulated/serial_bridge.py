"""The emulated board's USB serial port, exposed to host code as a pseudo-terminal."""

import asyncio
import contextlib
import os
import tty


class UsbSerialBridge:
    """As with a physical Pico, `port` disappears when the board resets and then reappears."""

    def __init__(self, cdc, port):
        self.port = port
        self._cdc = cdc
        self._fds = ()

    def connect(self):
        self._fds = master_fd, slave_fd = os.openpty()
        tty.setraw(slave_fd)
        os.set_blocking(master_fd, False)
        self.port.symlink_to(os.ttyname(slave_fd))
        asyncio.get_running_loop().add_reader(master_fd, self._forward_to_board)

    def disconnect(self):
        if self._fds:
            self.port.unlink()
            asyncio.get_running_loop().remove_reader(self._fds[0])
        for fd in self._fds:
            os.close(fd)
        self._fds = ()

    def send_to_host(self, data):
        if self._fds:
            with contextlib.suppress(BlockingIOError):  # nobody is reading
                os.write(self._fds[0], data)

    def _forward_to_board(self):
        queue = self._cdc.tx_fifo  # which drops what does not fit
        for byte in os.read(self._fds[0], queue.size - queue.item_count):
            self._cdc.send_serial_byte(byte)

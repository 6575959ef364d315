"""A child process that makes the outputs safe if this process is killed or hangs.

It exists only while an output may be active. It is a shell, which takes far less memory than an
interpreter, in a session of its own, so that a signal to this process's group does not reach it.
"""

from moteclaw.runtime import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

TIMEOUT_S = 15  # without a heartbeat
# Holds the recovery command. As an argument, it would make the shell match `pkill -f moteclaw`.
COMMAND_VARIABLE = "RECOVERY_COMMAND"
# $1 is the timeout, and standard input is a socket with that receive timeout, because dash has no
# `read -t` and BusyBox ignores the socket's. Each line is a heartbeat that lists process groups to
# kill. After the loop, the write succeeds only if the parent is alive, and so has hung.
SCRIPT = """trap '' HUP INT TERM PIPE
[ -z "$(read -t 1 line 2>&1 </dev/null)" ] && timeout="-t $1"
while read -r $timeout line; do groups=$line; done 2>/dev/null
echo 2>/dev/null >&0 && kill -9 $PPID
for group in $groups; do kill -9 -$group; done 2>/dev/null
eval "exec $RECOVERY_COMMAND" </dev/null
"""
_HEARTBEAT_INTERVAL_MS = 1000


class OutputWatchdog:
    """Runs `SCRIPT` while a watched output may be active. A subclass manages the process."""

    def __init__(self) -> None:
        self._drivers: list[Any] = []
        self._is_feeding = False

    def start_process(self) -> None:
        """Start the process, or raise OSError."""
        raise NotImplementedError

    def stop_process(self) -> None:
        """Kill the process, if there is one, so that it runs no recovery command."""
        raise NotImplementedError

    def send_heartbeat(self) -> bool:
        """Return False if there is no process to receive the heartbeat."""
        raise NotImplementedError

    def watch_output(self, driver: "Any") -> None:
        """Call this before activating `driver`. Raise OSError if the process cannot be started."""
        if driver not in self._drivers:
            self._drivers.append(driver)
        if not self._is_feeding:
            system.spawn(self._feed_periodically())
            self._is_feeding = True
        self._feed_or_restart()

    def feed_or_stop(self) -> None:
        """Send a heartbeat, or stop the process if every output is safe."""
        self._drivers = [driver for driver in self._drivers if driver.may_be_active()]
        if not self._drivers:
            self.stop_process()
        # The timeout is the last resort for a write that this process has no descriptors for.
        elif not any([driver.lacks_descriptors for driver in self._drivers]):
            try:
                self._feed_or_restart()
            except OSError:  # retried at the next update
                pass

    def _feed_or_restart(self) -> None:
        if not self.send_heartbeat():
            self.stop_process()
            self.start_process()

    async def _feed_periodically(self) -> None:
        try:
            while self._drivers:
                await system.sleep_ms(_HEARTBEAT_INTERVAL_MS)
                self.feed_or_stop()
        finally:
            self._is_feeding = False

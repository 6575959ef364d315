"""What the node's drivers may use of the hardware that opens them."""

from moteclaw.linux.hardware import LinuxHardware
from moteclaw_host.node.base.profile import Profile
from moteclaw_host.node.drivers.watchdog import NodeWatchdog


class ProfileHardware(LinuxHardware):
    profile: Profile
    watchdog: NodeWatchdog

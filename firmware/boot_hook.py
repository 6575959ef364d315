"""Makes outputs safe, and starts a timer that restarts the board unless main.py cancels it.

boot.py runs this, because the soft reset of mpremote and Thonny skips main.py. It is not linked.
"""


def release_outputs(safe: "list[int]") -> None:
    """Float the usable outputs that are not in `safe`. A reset leaves an ESP32's pins driven."""
    import json

    import machine

    with open("/lib/moteclaw/board.json") as file:
        pins = json.load(file)["pins"]
    register = pins.get("output_enable_register")
    if not register or machine.reset_cause() == machine.SOFT_RESET:  # keeps the REPL's pins
        return
    try:
        with open("/config.json") as file:
            config = json.load(file)["pins"]
    except (OSError, ValueError, LookupError):
        config = {}
    for pin in pins["all"]:
        is_usable = pin in config.get("allow", pins["all"]) or (
            pin == config.get("led", pins["led"]) and "LED" in config["allow"]
        )
        if pin != pins["led"] and pin not in config.get("opt_in", ()):
            is_usable = is_usable and pin not in sum(pins["opt_in"].values(), [])  # noqa: RUF017
        is_output = machine.mem32[register + pin // 32 * 12] >> pin % 32 & 1
        if is_usable and is_output and pin not in sum(pins["never"].values(), safe):
            machine.Pin(pin, machine.Pin.IN)


def prepare_board() -> None:
    import json

    import machine

    safe = []
    try:
        with open("/rules.jsonl") as file:
            header = json.loads(file.readline())
        for pin, level in header["safe"]:
            machine.Pin(pin, machine.Pin.OUT, value=level)
            safe.append(pin)
        for pin, frequency, duty in header.get("pwm", ()):
            machine.PWM(machine.Pin(pin), freq=frequency, duty_u16=duty)
    except (OSError, ValueError, LookupError, TypeError):  # no rules, or the engine reports why
        pass
    try:
        release_outputs(safe)  # noqa: F821  # it is deleted only after this call
    except (OSError, ValueError, TypeError, AttributeError):  # the firmware reports bad settings
        pass
    with open("/main.py") as file:
        if file.read(11) != '"""moteclaw':  # another program would not cancel the timer
            return
    for timer_id in (-1, 3, 1):  # a virtual timer, or else the chip's last, as the least used
        try:
            timer = globals()["restart_timer"] = machine.Timer(timer_id)
        except ValueError:
            continue
        timer.init(mode=timer.ONE_SHOT, period=600_000, callback=lambda _: machine.reset())
        return


prepare_board()
del prepare_board, release_outputs

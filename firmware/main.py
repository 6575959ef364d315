"""The firmware's entry point, which MicroPython runs at power-on."""

import asyncio
import os

import micropython

# After a power cut during a move between directories, littlefs hides the entry that follows the
# moved one until something tries to write. This attempt writes nothing otherwise.
try:
    os.remove("moteclaw_absent")
except OSError:
    pass

if "restart_timer" not in globals():  # boot.py has not driven the outputs to their safe states
    with open("/lib/moteclaw/boot_hook.py") as file:
        exec(file.read())

if "moteclaw_update.py" in os.listdir():  # a deploy has staged its files; install them
    __import__("moteclaw_update")
elif "moteclaw_program.py" in os.listdir():  # a user program replaces the standard firmware
    from moteclaw.app.program_supervisor import ProgramSupervisor

    globals().pop("restart_timer").deinit()
    with ProgramSupervisor():
        __import__("moteclaw_program")
else:
    from moteclaw.app.boot import handle_firmware_exit
    from moteclaw.app.factory import create_board

    board = None
    if "trial_path" not in globals():  # otherwise the timer ends a trial that hangs
        globals().pop("restart_timer").deinit()
    try:
        board = create_board()
        with board.pins:  # outside the event loop: Ctrl-C skips every task's `finally`
            loop, task = asyncio.get_event_loop(), asyncio.create_task(board.console.run())
            while True:
                try:
                    loop.run_until_complete(task)
                    break
                except MemoryError:  # in the loop itself, while a turn has the whole heap
                    if task.done():
                        raise
    except BaseException as error:
        # Host tools send Ctrl-C twice. The second must not interrupt the shutdown.
        micropython.kbd_intr(3 if isinstance(error, Exception) else -1)
        if board:
            board.pins.__exit__()
        asyncio.new_event_loop()
        handle_firmware_exit(error)
        micropython.kbd_intr(3)
        raise

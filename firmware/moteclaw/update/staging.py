"""The staging directory, where a new version waits for firmware/installer.py.

The host or the running firmware writes the new files, the installer and the plan there. Writing
`TRIGGER_PATH` commits the switch: from then on, main.py runs the installer until it has finished.

The plan has "moves", a list of `[staged name, path]`, and "removals", a list of paths. With a
"trial", the installer keeps the old files, and restores them unless the next start confirms it.
"""

import os

STAGING_DIRECTORY = "moteclaw_staging"
INSTALLER_PATH = "lib/moteclaw/installer.mpy"
STAGED_INSTALLER_PATH = "moteclaw_staging/installer.mpy"
PLAN_PATH = "moteclaw_staging/plan.json"
TRIGGER_PATH = "moteclaw_update.py"  # the main.py of every release imports it
# It starts by making littlefs consistent, which the main.py of release 0.1.0 does not.
TRIGGER_SOURCE = b"""\
try:
    __import__("os").remove("moteclaw_absent")
except OSError:
    pass
from moteclaw_staging.installer import switch_version
switch_version()
if __name__ == "moteclaw_update":
    __import__("machine").reset()
"""
TRIAL_MAIN_PATH = "moteclaw_staging/trial_main"  # renaming it to main.py confirms the trial
RULES_RAN_PATH = "moteclaw_staging/ran"  # a rollback then keeps the record of what has run
_TRIAL_PATH = "moteclaw_staging/trial"


def get_file_size(path: str) -> int:
    """Return the size of `path` in bytes, or -1 if it does not exist."""
    try:
        return os.stat(path)[6]
    except OSError:
        return -1


def is_switch_pending() -> bool:
    """Return whether a download or a trial is in progress."""
    return get_file_size(PLAN_PATH) >= 0


def is_on_trial() -> bool:
    return min(get_file_size(_TRIAL_PATH), get_file_size(TRIAL_MAIN_PATH)) >= 0


def create_staging_directory() -> None:
    """Create the directory with only an empty plan, which marks a switch as pending."""
    remove_staging_directory()
    os.mkdir(STAGING_DIRECTORY)
    open(PLAN_PATH, "wb").close()


def remove_staging_directory() -> None:
    """The plan is removed last, so that the next start finishes an interrupted removal."""
    if TRIGGER_PATH in os.listdir():  # it must never outlive the installer
        os.remove(TRIGGER_PATH)
    if STAGING_DIRECTORY in os.listdir():
        for name in sorted(os.listdir(STAGING_DIRECTORY), key=lambda name: name == "plan.json"):
            os.remove(f"{STAGING_DIRECTORY}/{name}")
        os.rmdir(STAGING_DIRECTORY)

"""The gene files' paths, relative to a profile's state directory."""

LEDGER_PATH = "genes/ledger.json"
MONITORS_PATH = "genes/monitors.json"
SECTION_CACHE_PATH = "genes/section.json"
NOTE_DATES_PATH = "genes/notes.json"
READINGS_PATH = "genes/readings.sqlite3"

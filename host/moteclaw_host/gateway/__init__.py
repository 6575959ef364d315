"""The long-running node process: every profile's channels and schedules, and one HTTP port."""

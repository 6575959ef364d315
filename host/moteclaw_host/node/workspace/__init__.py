"""The workspace: its files, skills and sandbox."""

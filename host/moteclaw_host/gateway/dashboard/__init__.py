"""The dashboard: a single-page application and its JSON API."""

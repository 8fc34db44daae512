"""Judges logs. `verdict.explain` is the way in."""

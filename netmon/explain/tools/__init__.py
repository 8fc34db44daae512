"""Judges what the diagnostic tools printed. `judge.JUDGES` lists the parts."""

import time


def shiftable_clock(monkeypatch):
    """Returns a function that moves time.monotonic() ahead by some seconds."""
    real, ahead = time.monotonic, [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: real() + ahead[0])

    def skip(seconds):
        ahead[0] += seconds

    return skip

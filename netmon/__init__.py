"""netmon's centre, and what it shares with the agent. The modules are internal: see docs/stability.md."""

__version__ = "0.2.0"

"""The one pipeline: reports go in, and open findings come out. It does no I/O."""

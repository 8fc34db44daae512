"""One rank of a probe. It runs under any Python that has torch, so it imports nothing else from netmon."""

"""The rules, which read the state and return findings. `registry.py` lists them."""

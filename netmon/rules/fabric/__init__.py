"""Rules about a fabric as a whole."""

"""One parser for each outside format: text in, model out."""

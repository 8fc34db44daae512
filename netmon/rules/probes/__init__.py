"""Rules that judge what a probe measured."""

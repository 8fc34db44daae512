"""Merges, which lay the findings that have one cause on the largest thing that explains them."""

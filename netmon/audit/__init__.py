"""`netmon audit`: the health of a fabric from any source, with the rules that judge it as it was built."""

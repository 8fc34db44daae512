"""The live picture of a fabric: reports in, a health document out. No I/O."""

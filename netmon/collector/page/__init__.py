"""The console: the documents that its views ask for, and under static/ the files that draw them."""

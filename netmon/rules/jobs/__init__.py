"""Rules that judge a job by its own collectives. None of them compares the clocks of two hosts."""

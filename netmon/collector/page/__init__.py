"""The status page: the document that it polls, and under static/ the files that draw it."""

"""Traces a job: a hook opens the Flight Recorder of each rank, and the agent reads it."""

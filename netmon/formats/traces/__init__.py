"""Readers for what a job leaves behind: Flight Recorder dumps, answers of NCCL RAS, and logs."""

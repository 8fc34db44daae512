"""Qualifies this node before a job."""

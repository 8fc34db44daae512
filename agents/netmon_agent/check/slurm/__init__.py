"""Drains and resumes this node, as Slurm's Prolog, Epilog and HealthCheckProgram."""

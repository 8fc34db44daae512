"""Readers of sysfs, NVML and Ethernet. They read and never judge."""

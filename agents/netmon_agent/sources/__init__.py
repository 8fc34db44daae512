"""Reads a node's devices through sysfs, NVML and other interfaces. Sources only read; the rules judge."""

#!/bin/sh
trap 'exit 0' EXIT # netmon drains and resumes with scontrol
# slurm.conf: HealthCheckProgram=/etc/netmon/health-check.sh

PYTHON=/opt/netmon/bin/python
OPTIONS=""
LIMIT_SECONDS=45

PATH=/usr/local/bin:/usr/bin:/bin:/opt/slurm/bin
export PATH
output=$(mktemp) || exit
timeout -s KILL "$LIMIT_SECONDS" "$PYTHON" -I -m netmon_agent slurm-hook health $OPTIONS >"$output" 2>&1 </dev/null
[ -s "$output" ] && timeout 2 logger -t netmon -f "$output"
cat "$output"
rm -f "$output"

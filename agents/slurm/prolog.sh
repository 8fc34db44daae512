#!/bin/sh
trap 'exit "${unfit:-0}"' EXIT # Slurm drains on any failure, so even a typo below has to end in 0
unfit=0
# slurm.conf: Prolog=/etc/netmon/prolog.sh

PYTHON=/opt/netmon/bin/python
OPTIONS=""
LIMIT_SECONDS=45

PATH=/usr/local/bin:/usr/bin:/bin:/opt/slurm/bin
export PATH
# The output goes to a file: a process that is stuck in a driver would hold a pipe open, and the job with it.
output=$(mktemp) || exit
timeout -s KILL "$LIMIT_SECONDS" "$PYTHON" -I -m netmon_agent slurm-hook prolog $OPTIONS >"$output" 2>&1 </dev/null
if grep -qx 'netmon-verdict: unfit' "$output"; then unfit=1; fi
[ -s "$output" ] && timeout 2 logger -t netmon -f "$output"
cat "$output"
rm -f "$output"

#!/bin/sh
trap 'exit 0' EXIT # Slurm drains on any failure. netmon drains with scontrol, so this always ends in 0
# slurm.conf: Epilog=/etc/netmon/epilog.sh

PYTHON=/opt/netmon/bin/python
OPTIONS=""
LIMIT_SECONDS=45

PATH=/usr/local/bin:/usr/bin:/bin:/opt/slurm/bin
export PATH
output=$(mktemp) || exit
timeout -s KILL "$LIMIT_SECONDS" "$PYTHON" -I -m netmon_agent slurm-hook epilog $OPTIONS >"$output" 2>&1 </dev/null
[ -s "$output" ] && timeout 2 logger -t netmon -f "$output"
cat "$output"
rm -f "$output"

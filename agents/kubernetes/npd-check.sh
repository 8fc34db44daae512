#!/bin/sh
trap 'exit "${status:-2}"' EXIT # node-problem-detector: 0 is well, 1 a problem, 2 unknown
status=2
# Arguments go to `netmon-agent check`. A broken Python exits 1 too, so the status comes from the verdict's text.

PYTHON=/opt/netmon/bin/python

PATH=/usr/local/bin:/usr/bin:/bin
line=$(timeout -s KILL 25 "$PYTHON" -I -m netmon_agent check --format npd "$@")
echo "${line:-UNKNOWN: netmon-agent did not run}"
case $line in
"OK: "* | "WARNING: "*) status=0 ;;
"CRITICAL: "*) status=1 ;;
esac

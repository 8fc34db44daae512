#!/bin/sh
# Writes the units' environment files, with a new token for each role.
set -eu
if [ $# -ne 2 ]; then
    echo "usage: $0 COLLECTOR_URL FOLDER" >&2
    exit 2
fi
url=$1 folder=$2
mkdir -p "$folder"
for name in collector agent sweeper operator; do
    if [ -e "$folder/$name.env" ]; then
        echo "$folder/$name.env exists: new tokens would lock out whoever has the old ones" >&2
        exit 2
    fi
done
umask 077
for role in agent sweeper operator; do
    token=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')
    line="NETMON_$(echo "$role" | tr '[:lower:]' '[:upper:]')_TOKEN=$token"
    echo "$line" >>"$folder/collector.env"
    printf 'NETMON_COLLECTOR=%s\n%s\n' "$url" "$line" >"$folder/$role.env"
done

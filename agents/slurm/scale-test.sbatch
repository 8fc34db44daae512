#!/bin/sh
#SBATCH --job-name=netmon-scale-test
#SBATCH --nodes=4
#SBATCH --exclusive
#SBATCH --time=15
#SBATCH --nice=1000000
#SBATCH --no-requeue
#SBATCH --dependency=singleton
#SBATCH --output=netmon-scale-test-%j.out

# The 2-to-4-node test on nodes that nobody is using. The agents run the probe, and the allocation keeps jobs off it.
# From cron, as a user who may read the operator's token. Slurm drops the job if no 4 nodes are free in time:
#
#   0 * * * * sbatch --deadline=now+45minutes /etc/netmon/scale-test.sbatch
#
# Arguments go to `netmon scale-test`. The job fails if the rate does not hold.

set -eu
# env NETMON_ENV_FILE: `scale-test.sbatch` reads the collector's URL and the operator's token from this file. The
#   default is `/etc/netmon/operator.env`.
settings=${NETMON_ENV_FILE:-/etc/netmon/operator.env}
if [ -e "$settings" ]; then
    lines=$(tr -d '\r' <"$settings") # an editor on Windows ends lines with CR
    set -a
    eval "$lines"
    set +a
fi
# env NETMON_BIN: `scale-test.sbatch` runs `netmon` from this folder. The default is `/opt/netmon/bin`.
exec "${NETMON_BIN:-/opt/netmon/bin}/netmon" scale-test --nodes "$SLURM_JOB_NODELIST" --steps 2,4 --strict "$@"

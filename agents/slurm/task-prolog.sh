#!/bin/sh
# slurm.conf: TaskProlog=/etc/netmon/task-prolog.sh
# It traces every PyTorch job that does not set NETMON_TRACE=0. First, on each node: netmon-agent trace --install $HOOK

HOOK=/opt/netmon/hook

# env NETMON_TRACE: With 0 in a job's environment, `task-prolog.sh` does not trace that job.
if [ "$NETMON_TRACE" != 0 ] && [ -r "$HOOK/sitecustomize.py" ]; then
    printf '%s\n' "export PYTHONPATH=$HOOK${PYTHONPATH:+:$PYTHONPATH}"
fi
exit 0

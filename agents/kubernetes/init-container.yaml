# A job that does not start on a node with a bad link. Copy the init container into your own pod.
# It reads the pod's own /sys, which shows each port's state and rate, so a `baseline` namespace admits it.
apiVersion: batch/v1
kind: Job
metadata:
  name: netmon-checked-job
spec:
  template:
    spec:
      restartPolicy: Never
      # The check sees the GPUs under the runtime that the job has. Where NVIDIA's is not the default, as on k3s, both
      # need the next line. Where there is no such RuntimeClass, as on GKE or EKS, no pod would be made with it.
      # runtimeClassName: nvidia
      initContainers:
        - name: netmon-check
          image: netmon:0.2.0
          # It fails only on a verdict that it has read: a typo, a crash or a timeout lets the job start.
          command:
            - sh
            - -c
            - |
              line=$(timeout -s KILL 30 netmon-agent check --format slurm "$@")
              echo "$line"
              case $line in "CRITICAL: "*) exit 1 ;; esac
            - netmon-check
          # Add expectations here, such as --expect-ports=8.
          args: [--state-dir=/tmp]
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            limits:
              # As many as the job's own container, so that it checks the GPUs that the job gets.
              nvidia.com/gpu: 8
      containers:
        - name: job
          image: netmon:0.2.0
          command: [netmon-agent, snapshot]
          resources:
            limits:
              nvidia.com/gpu: 8

# A training job with tracing on. The agents need the chart's agent.tracing, or trace-patch.yaml.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  template:
    spec:
      restartPolicy: Never
      initContainers:
        - name: netmon-hook
          image: netmon:0.2.0
          command: [netmon-agent, trace, --install, /netmon-hook]
          volumeMounts:
            - name: hook
              mountPath: /netmon-hook
      containers:
        - name: train
          image: your-training-image
          command: [torchrun, --nproc-per-node, "8", train.py]
          env:
            # This replaces the image's own PYTHONPATH, so add that after a colon.
            - name: PYTHONPATH
              value: /netmon-hook
            - name: NETMON_TRACE_DIR
              value: /netmon-traces
            - name: NETMON_TRACE_JOB
              value: train
          resources:
            limits:
              nvidia.com/gpu: 8
          volumeMounts:
            - name: hook
              mountPath: /netmon-hook
              readOnly: true
            - name: traces
              mountPath: /netmon-traces
      volumes:
        - name: hook
          emptyDir: {}
        - name: traces
          hostPath:
            path: /run/netmon-trace
            type: DirectoryOrCreate

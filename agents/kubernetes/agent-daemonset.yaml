# An agent on each GPU node. It needs the Secret that docs/schedulers.md makes.
apiVersion: v1
kind: ConfigMap
metadata:
  name: netmon-agent
  namespace: netmon
data:
  agent.toml: |
    # docs/settings.md lists the settings.
    [probe]
    # Kubernetes would not know of a probe, and could start a pod on top of it.
    enabled = false
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: netmon-agent
  namespace: netmon
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: netmon-agent
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: netmon-agent
    spec:
      # Without the host's network, a port may show no counters.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      # For NVML. Leave it out where there is no such RuntimeClass, or no pod is made. The chart looks by itself.
      runtimeClassName: nvidia
      nodeSelector:
        nvidia.com/gpu.present: "true"
      # The agent holds the GPUs open, so it leaves while the GPU Operator changes the driver or the MIG layout.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - key: nvidia.com/gpu.deploy.client
                    operator: NotIn
                    values: ["false", paused-for-driver-upgrade, paused-for-mig-change]
                  # These two are for a GPU Operator before 26.7, which lacks that label.
                  - key: nvidia.com/gpu.deploy.operator-validator
                    operator: NotIn
                    values: [paused-for-driver-upgrade]
                  - key: nvidia.com/gpu.deploy.device-plugin
                    operator: NotIn
                    values: [paused-for-mig-change]
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: netmon:0.2.0
          command: [netmon-agent, run, --node, $(NODE_NAME), --sysfs-root, /host/sys]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            # Sees every GPU and takes none from the scheduler.
            - name: NVIDIA_VISIBLE_DEVICES
              value: all
            - name: NVIDIA_DRIVER_CAPABILITIES
              value: utility
          envFrom:
            - secretRef:
                name: netmon-agent
          resources:
            requests:
              cpu: 20m
              memory: 128Mi
            limits:
              memory: 512Mi
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: sys
              mountPath: /host/sys
              readOnly: true
            - name: settings
              mountPath: /etc/netmon
              readOnly: true
      volumes:
        - name: sys
          hostPath:
            path: /sys
            type: Directory
        - name: settings
          configMap:
            name: netmon-agent

# An agent on each GPU node. It needs the Secret that docs/install.md makes.
apiVersion: v1
kind: ConfigMap
metadata:
  name: netmon-agent
  namespace: netmon
data:
  agent.toml: |
    # docs/agent.md lists the settings.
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
      # For NVML. Leave it out where NVIDIA's runtime is the default.
      runtimeClassName: nvidia
      nodeSelector:
        nvidia.com/gpu.present: "true"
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

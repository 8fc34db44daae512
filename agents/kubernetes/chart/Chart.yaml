apiVersion: v2
name: netmon
description: Network health and InfiniBand congestion monitor for GPU clusters
type: application
version: 0.2.0
appVersion: 0.2.0

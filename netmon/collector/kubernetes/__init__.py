"""The collector's part in a Kubernetes cluster: it takes jobs from pods, and may taint the nodes that are at fault."""

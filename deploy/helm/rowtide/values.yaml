# Required. No image is published: build the Dockerfile, push it, and name it here with its tag or digest.
image: ""
imagePullPolicy: IfNotPresent
# Names of Secrets.
imagePullSecrets: []

console:
  # Required: a Secret whose key holds a token of 16 characters or more.
  token: {name: "", key: token}
  # Host names to answer to besides each Service's own, such as an Ingress's.
  allowHosts: []

clusterDomain: cluster.local

# A ScrapeConfig for each pipeline, for the Prometheus Operator.
scrape:
  enabled: false
  # What the Prometheus's scrapeConfigSelector looks for.
  labels: {}

# Set a key to null where the platform chooses the ids, as OpenShift does.
podSecurityContext:
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532

# At least one. ../example.yaml has two. Each takes the keys of `defaults`, and:
#   config   required: the text of its rowtide.yaml. With `state`, a PostgreSQL URL, it has a standby; without, a volume
#   standby  false for one replica although the state is in PostgreSQL
pipelines: {}

# For every pipeline. A pipeline's own maps add to these, and its other values replace them.
defaults:
  # Variables from Secrets, for ${NAME} in config: NAME: {name: SECRET, key: KEY}
  secrets: {}
  # Variables that are no secret: NAME: VALUE
  env: {}
  # Secrets to mount at /secrets/SECRET/KEY, such as a private CA's certificate.
  secretFiles: []
  # rowtide's budget and the pod's request, in Mi or Gi. The limit is half as much again.
  memory: 256Mi
  # A request. There is no limit, which would only slow a load.
  cpu: 250m
  # The volume of a pipeline without `state`. An empty className is the cluster's default.
  storage: {size: 1Gi, className: ""}
  # true serves the console and replicates nothing, for `rowtide drop` and the like by `kubectl exec`.
  maintenance: false
  # A process and its standby never share a value of this node label.
  topologyKey: kubernetes.io/hostname
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  podAnnotations: {}

# docs/helm.md explains each of these.

# Built from deploy/Containerfile. Required.
image: ""
imagePullSecrets: []

# A Secret with the keys database-url, master-secret, sync-credential and admin-token.
secret: saltgate

proxy:
  replicas: 2
  resources:
    requests: { cpu: "2", memory: 1Gi }
  # Otherwise there is one for each core of the node.
  workers: 2
  service: { type: ClusterIP, port: 8080 }
  # A Secret with tls.crt and tls.key.
  tlsSecret: ""
  spool: { size: 2Gi, storageClass: "" }
  # For endpoints to follow, before the listener closes; and then for open requests.
  drainDelaySeconds: 10
  drainSeconds: 600
  # RuntimeDefault usually forbids io_uring.
  seccompProfile: { type: RuntimeDefault }
  nodeSelector: {}
  tolerations: []
  # Any other keys of [proxy], such as relay.silence_timeout_ms: 60000.
  settings: {}

control:
  replicas: 2
  resources:
    requests: { cpu: 500m, memory: 512Mi }
  # A Secret with tls.crt, tls.key and ca.crt, for *.RELEASE-control.NAMESPACE.svc.
  tlsSecret: ""
  nodeSelector: {}
  tolerations: []
  settings: {}

controller:
  replicas: 2
  resources:
    requests: { cpu: 50m, memory: 128Mi }
  # The key of `secret` that holds its token. The role `fleet` is enough.
  tokenKey: admin-token
  # For the containers beside each engine, if not `image`. Changing it replaces every engine.
  sidecarImage: ""
  nodeSelector: {}
  tolerations: []
  settings: {}

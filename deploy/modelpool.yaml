# The engines of the registry's pool `llama-70b`. docs/kubernetes.md explains each field.
apiVersion: saltgate.dev/v1
kind: ModelPool
metadata:
  name: llama-70b
spec:
  modelRef: llama-70b
  tier: shared
  engine:
    # Put in the digest of the version that the profile names.
    image: vllm/vllm-openai@sha256:0000000000000000000000000000000000000000000000000000000000000000
    # The rest is optional, and must be as the registry has it.
    servedModelName: llama-70b
    parallelism: { tensor: 4 }
    maxModelLen: 8192
    kvCacheDtype: fp8
    quantization: null
    trustRemoteCode: false
  gpu: { count: 4, interconnect: nvlink, warmSpares: 1 }
  replicas: { min: 1, max: 8 }
  scaling: { targetWaitingPerReplica: 5, scaleDownStabilizationSeconds: 300 }
  probes: { startupBudgetMinutes: 30 }
  drain: { maxStreamSeconds: 900 }

apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: modelpools.saltgate.dev
spec:
  group: saltgate.dev
  scope: Namespaced
  names: { kind: ModelPool, plural: modelpools, singular: modelpool, shortNames: [mp] }
  versions:
    - name: v1
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: Model, type: string, jsonPath: .spec.modelRef }
        - { name: Accepted, type: string, jsonPath: '.status.conditions[?(@.type=="Accepted")].reason' }
        - { name: State, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason' }
        - { name: Ready, type: integer, jsonPath: .status.readyReplicas }
        - { name: Desired, type: integer, jsonPath: .status.desiredReplicas }
        - { name: Min, type: integer, jsonPath: .spec.replicas.min }
        - { name: Max, type: integer, jsonPath: .spec.replicas.max }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
        - { name: Cold-start, type: integer, jsonPath: .status.coldStartSeconds, priority: 1 }
        - { name: Last-decision, type: string, jsonPath: .status.lastDecision, priority: 1 }
      schema:
        openAPIV3Schema:
          description: The engines of the registry's pool of the same name.
          type: object
          required: [spec]
          properties:
            metadata:
              type: object
              properties:
                name: { type: string, maxLength: 47, pattern: "^[-a-z0-9]+$" }
            spec:
              type: object
              required: [modelRef, engine, replicas]
              x-kubernetes-validations:
                - rule: "!has(self.engine.servedModelName) || self.engine.servedModelName == self.modelRef"
                  message: engine.servedModelName must be modelRef, since the gateway never rewrites a name
                - rule: >-
                    !has(self.gpu) || !has(self.gpu.count) || self.gpu.count == 0 || !has(self.engine.parallelism) ||
                    self.gpu.count == self.engine.parallelism.tensor * self.engine.parallelism.pipeline * self.engine.parallelism.data
                  message: gpu.count must be tensor × pipeline × data
                - rule: "self.tier != 'reserved' || self.replicas.min > 0"
                  message: a reserved pool cannot scale to zero
              properties:
                modelRef: { type: string, minLength: 1, maxLength: 256, description: The model's name in the registry. }
                tier: { type: string, enum: [shared, reserved, dedicated], default: shared }
                engine:
                  description: Any field but `image` may be left out. One that is given must be as the registry's profile has it.
                  type: object
                  required: [image]
                  properties:
                    image:
                      type: string
                      maxLength: 512
                      x-kubernetes-validations:
                        - rule: self.matches('^[^@ ]+@sha256:[0-9a-f]{64}$')
                          message: the image must be pinned by digest, as NAME@sha256:DIGEST
                    engineVersion: { type: string, maxLength: 64 }
                    servedModelName: { type: string, maxLength: 256 }
                    parallelism:
                      type: object
                      properties:
                        tensor: { type: integer, minimum: 1, maximum: 1024, default: 1 }
                        pipeline: { type: integer, minimum: 1, maximum: 1024, default: 1 }
                        data: { type: integer, minimum: 1, maximum: 1024, default: 1 }
                        expert: { type: boolean, default: false }
                    # Patterns, since the API server holds null to an enum too.
                    dtype: { type: string, nullable: true, pattern: "^(bfloat16|float16|float32)$" }
                    quantization:
                      type: string
                      nullable: true
                      pattern: "^(awq|awq_marlin|gptq|gptq_marlin|compressed-tensors|fp8|modelopt|modelopt_fp4|mxfp4)$"
                    kvCacheDtype: { type: string, nullable: true, pattern: "^(fp8|fp8_e4m3|fp8_e5m2)$" }
                    maxModelLen: { type: integer, minimum: 1 }
                    gpuMemoryUtilization: { type: number, minimum: 0, exclusiveMinimum: true, maximum: 1 }
                    kvCacheBytes: { type: integer, minimum: 1048576 }
                    blockSize: { type: integer, minimum: 1, maximum: 4096 }
                    maxNumSeqs: { type: integer, minimum: 1, maximum: 65536, description: As the gate has measured it. }
                    maxNumBatchedTokens: { type: integer, minimum: 1 }
                    enforceEager: { type: boolean }
                    toolCallParser: { type: string, nullable: true, maxLength: 64 }
                    reasoningParser: { type: string, nullable: true, maxLength: 64 }
                    speculativeConfig:
                      type: object
                      nullable: true
                      required: [method, numSpeculativeTokens]
                      properties:
                        method: { type: string, enum: [ngram, mtp, eagle, eagle3, draft_model] }
                        numSpeculativeTokens: { type: integer, minimum: 1, maximum: 64 }
                        promptLookupMax: { type: integer, minimum: 1, maximum: 64 }
                    lora:
                      type: object
                      nullable: true
                      required: [maxLoras, maxRank]
                      properties:
                        maxLoras: { type: integer, minimum: 1, maximum: 1024 }
                        maxRank: { type: integer, enum: [1, 8, 16, 32, 64, 128, 256, 320, 512] }
                    trustRemoteCode: { type: boolean }
                    kernels: { type: array, items: { type: string, maxLength: 64 } }
                    schedulingPolicy: { type: string, enum: [priority], description: Tiers depend on it. }
                    enablePromptTokensDetails: { type: boolean, enum: [true], description: Cached tokens are billed by it. }
                probes:
                  type: object
                  properties:
                    startupBudgetMinutes: { type: integer, minimum: 1, maximum: 1440 }
                gpu:
                  type: object
                  properties:
                    count: { type: integer, minimum: 0, maximum: 1024, description: For each replica. }
                    interconnect: { type: string, enum: [nvlink, pcie], default: nvlink }
                    warmSpares:
                      type: integer
                      minimum: 0
                      maximum: 256
                      description: Room for so many more replicas is kept on nodes that already run.
                resources:
                  description: What the engine's container requests beside its GPUs.
                  type: object
                  properties:
                    cpu: { x-kubernetes-int-or-string: true, pattern: "^[0-9]+(\\.[0-9]+)?m?$" }
                    memory: { type: string, pattern: "^[0-9]+[MGT]i?$" }
                replicas:
                  type: object
                  required: [min, max]
                  x-kubernetes-validations:
                    - { rule: self.min <= self.max, message: min is at most max }
                  properties:
                    min: { type: integer, minimum: 0, maximum: 256 }
                    max: { type: integer, minimum: 0, maximum: 256 }
                scaling:
                  type: object
                  properties:
                    targetWaitingPerReplica: { type: integer, minimum: 1, maximum: 10000 }
                    scaleDownStabilizationSeconds: { type: integer, minimum: 0, maximum: 86400 }
                    intervalSeconds: { type: integer, minimum: 1, maximum: 600 }
                    maxStep: { type: integer, minimum: 1, maximum: 256 }
                    targetUtilization: { type: number, minimum: 0.1, maximum: 1 }
                    requestsPerSecond: { type: number, minimum: 0.001, maximum: 1000000 }
                    idleSeconds: { type: integer, minimum: 1, maximum: 604800 }
                    wakeWaitSeconds: { type: integer, minimum: 0, maximum: 600 }
                drain:
                  type: object
                  properties:
                    maxStreamSeconds: { type: integer, minimum: 1, maximum: 86400 }
            status:
              type: object
              properties:
                observedGeneration: { type: integer }
                desiredReplicas: { type: integer }
                readyReplicas: { type: integer, description: Those that every proxy routes to. }
                lastDecision: { type: string }
                coldStartSeconds: { type: integer, description: From the last order until its replicas were routed to. }
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: { type: string }
                      status: { type: string, enum: ["True", "False"] }
                      reason: { type: string }
                      message: { type: string }
                      lastTransitionTime: { type: string, format: date-time }

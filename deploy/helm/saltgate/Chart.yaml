apiVersion: v2
name: saltgate
description: An inference gateway that admits, isolates, routes and meters OpenAI-style traffic to vLLM
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"

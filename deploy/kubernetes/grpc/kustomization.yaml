# gRPC on port 8081. Name this under `components:` in a kustomization of your own, over any Deployment here.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: polylogit
      spec:
        template:
          spec:
            containers:
              - name: polylogit
                env:
                  - {name: POLYLOGIT_GRPC_PORT, value: "8081"}
                ports:
                  - {name: grpc, containerPort: 8081}
  - patch: |
      apiVersion: v1
      kind: Service
      metadata:
        name: polylogit
      spec:
        ports:
          - {name: grpc, port: 8081, targetPort: grpc, appProtocol: kubernetes.io/h2c}

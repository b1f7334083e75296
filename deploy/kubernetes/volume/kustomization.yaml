# For models past a ConfigMap's 1 MiB, or in version folders: read them from a claim that you provide.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
patches:
  - target: {kind: Deployment, name: polylogit}
    patch: |
      - op: replace
        path: /spec/template/spec/volumes/0
        value:
          name: models
          persistentVolumeClaim: {claimName: polylogit-models, readOnly: true}

# Models from an object store. The ConfigMap polylogit-bucket gives its URL, and a Secret of that name any keys.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
patches:
  - path: deployment.yaml

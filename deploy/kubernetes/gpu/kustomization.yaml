# The image's `cuda` target, with one GPU a pod. The cluster needs NVIDIA's device plugin.
# It builds on the claim, since a model that is worth a GPU does not fit in a ConfigMap.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../volume]
images:
  - {name: polylogit, newTag: cuda}
patches:
  - path: deployment.yaml

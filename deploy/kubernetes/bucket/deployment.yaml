apiVersion: apps/v1
kind: Deployment
metadata:
  name: polylogit
spec:
  template:
    spec:
      containers:
        - name: polylogit
          envFrom:  # a patch replaces this list whole
            - configMapRef: {name: polylogit, optional: true}
            - secretRef: {name: polylogit, optional: true}
            - configMapRef: {name: polylogit-bucket}
            - secretRef: {name: polylogit-bucket, optional: true}
          volumeMounts:
            - {mountPath: /models, $patch: delete}
            # The server keeps its copy of the bucket's files here.
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: models, $patch: delete}
        - {name: scratch, emptyDir: {}}

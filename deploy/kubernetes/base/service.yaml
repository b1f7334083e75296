apiVersion: v1
kind: Service
metadata:
  name: polylogit
spec:
  ports:
    - {name: http, port: 80, targetPort: http, appProtocol: http}

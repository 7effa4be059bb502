apiVersion: v1
kind: Service
metadata:
  {{- include "cacheserver.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  sessionAffinity: {{ .Values.service.sessionAffinity }}
  selector:
    {{- include "cacheserver.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ int .Values.service.port }}, targetPort: http}
---
# Names each replica. Prometheus scrapes through it, draining replicas too.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "cacheserver.name" . }}-pods
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "cacheserver.labels" . | nindent 4 }}
    app.kubernetes.io/component: pods
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "cacheserver.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}

apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "cacheserver.metadata" . | nindent 2 }}
data:
  cacheserver.toml: {{ quote .Values.config }}

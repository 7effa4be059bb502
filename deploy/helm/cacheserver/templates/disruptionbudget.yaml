apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "cacheserver.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.maxUnavailable }}
  selector:
    matchLabels:
      {{- include "cacheserver.selector" . | nindent 6 }}

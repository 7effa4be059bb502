{{- if .Values.monitoring.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "cacheserver.metadata" . | nindent 2 }}
    {{- range $name, $value := .Values.monitoring.labels }}
    {{ $name }}: {{ quote $value }}
    {{- end }}
spec:
  jobLabel: app.kubernetes.io/name  # The rules look for job="cacheserver".
  selector:
    matchLabels:
      {{- include "cacheserver.selector" . | nindent 6 }}
      app.kubernetes.io/component: pods
  endpoints:
    - port: http
      interval: {{ .Values.monitoring.interval }}
      {{- if .Values.auth.existingSecret }}
      authorization:
        credentials:
          name: {{ required "set monitoring.tokenSecret to a Secret whose `token` is from `cacheserver token --metrics`" .Values.monitoring.tokenSecret | quote }}
          key: token
      {{- end }}
{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "cacheserver.metadata" . | nindent 2 }}
    {{- range $name, $value := .Values.monitoring.labels }}
    {{ $name }}: {{ quote $value }}
    {{- end }}
spec:
  {{- .Values.monitoring.rules | nindent 2 }}
{{- end }}
{{- end }}

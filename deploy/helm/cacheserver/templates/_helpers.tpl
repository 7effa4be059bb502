{{/* At most 52 characters: Kubernetes adds 11 to a StatefulSet's name to make a label. */}}
{{- define "cacheserver.name" -}}
{{- ternary .Release.Name (printf "%s-cacheserver" .Release.Name) (contains "cacheserver" .Release.Name) | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "cacheserver.selector" -}}
app.kubernetes.io/name: cacheserver
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "cacheserver.labels" -}}
{{ include "cacheserver.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "cacheserver.metadata" -}}
name: {{ include "cacheserver.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "cacheserver.labels" . | nindent 2 }}
{{- end }}

{{- define "cacheserver.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (ternary (include "cacheserver.name" .) "default" .Values.serviceAccount.create) -}}
{{- end }}

{{/* The file system takes its own share of a volume. */}}
{{- define "cacheserver.diskSize" -}}
{{- $size := toString .Values.persistence.size -}}
{{- if .Values.diskSize -}}
{{- .Values.diskSize -}}
{{- else if regexMatch "^[0-9]+[MGT]i$" $size -}}
{{- $mebibytes := get (dict "Mi" 1 "Gi" 1024 "Ti" 1048576) (regexFind "[MGT]i" $size) -}}
{{- div (mul (regexFind "[0-9]+" $size | atoi) $mebibytes 9) 10 }}MiB
{{- else -}}
{{- fail (printf "persistence.size is %s: give a whole number of Mi, Gi or Ti, or set diskSize too" $size) -}}
{{- end -}}
{{- end }}

{{/* The settings that have a value of their own in values.yaml. An empty one is left to the config file. */}}
{{- define "cacheserver.environment" -}}
{{- $variables := dict
  "AWS_DEFAULT_REGION" .Values.s3.region
  "CACHESERVER_ALLOWED_HOSTS" (ternary .Values.ingress.host "" .Values.ingress.enabled)
  "CACHESERVER_ALLOW_OPEN" (ternary "true" "" (empty .Values.auth.existingSecret))
  "CACHESERVER_AUTH_KEY_FILE" (ternary "" "/etc/cacheserver/auth/key" (empty .Values.auth.existingSecret))
  "CACHESERVER_CONFIG" "/etc/cacheserver/config/cacheserver.toml"
  "CACHESERVER_DISK_SIZE" (include "cacheserver.diskSize" .)
  "CACHESERVER_DRAIN_TIMEOUT" (printf "%ds" (int .Values.drainTimeout))
  "CACHESERVER_LOG_FORMAT" .Values.logFormat
  "CACHESERVER_MEMORY_SIZE" .Values.memorySize
  "CACHESERVER_S3_ENDPOINT" .Values.s3.endpoint
  "CACHESERVER_S3_URL" .Values.s3.url
  "CACHESERVER_SHUTDOWN_DELAY" (printf "%ds" (int .Values.shutdownDelay))
-}}
{{- range $name, $value := $variables }}
{{- if $value }}
- name: {{ $name }}
  value: {{ $value | quote }}
{{- end }}
{{- end }}
{{- end }}

{{- if .Values.ingress.enabled }}
{{- $host := required "set ingress.host" .Values.ingress.host }}
{{- $annotations := deepCopy (.Values.ingress.annotations | default dict) }}
{{- if or (not .Values.ingress.className) (contains "nginx" .Values.ingress.className) }}
{{- /* Clusters that still run the retired ingress-nginx refuse bodies over 1 MB without this. */}}
{{- $annotations = merge $annotations (dict "nginx.ingress.kubernetes.io/proxy-body-size" "2g") }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "cacheserver.metadata" . | nindent 2 }}
  annotations: {{ toJson $annotations }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls:
    - hosts: [{{ quote $host }}]
      secretName: {{ quote . }}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "cacheserver.name" . }}
                port: {name: http}
{{- end }}

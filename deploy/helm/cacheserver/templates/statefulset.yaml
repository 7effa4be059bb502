{{- if not .Values.image.repository }}
{{- fail "set image.repository to where you pushed the image" }}
{{- end }}
{{- if not (or .Values.auth.existingSecret .Values.auth.allowOpen) }}
{{- fail "set auth.existingSecret to a Secret that holds the key file, or auth.allowOpen=true to do without tokens" }}
{{- end }}
{{- if and (gt (int .Values.replicas) 1) (not .Values.s3.url) }}
{{- fail "replicas share entries only through a bucket: set s3.url, or replicas=1" }}
{{- end }}
{{- range $name := list "shutdownDelay" "drainTimeout" }}
{{- if not (regexMatch "^[0-9]+$" (get $.Values $name | toString)) }}
{{- fail (printf "%s must be a whole number of seconds, with no unit" $name) }}
{{- end }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "cacheserver.metadata" . | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  serviceName: {{ include "cacheserver.name" . }}-pods
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "cacheserver.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "cacheserver.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/config" (sha256sum .Values.config)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "cacheserver.serviceAccount" . | quote }}
      automountServiceAccountToken: false  # A cloud role brings a token of its own.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.shutdownDelay .Values.drainTimeout 30 }}
      securityContext: {{ toJson .Values.podSecurityContext }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "cacheserver.selector" . | nindent 14 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      containers:
        - name: cacheserver
          image: {{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          ports:
            - {name: http, containerPort: 8080}
          env:
            {{- include "cacheserver.environment" . | trim | nindent 12 }}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          {{- with .Values.s3.existingSecret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 3
            timeoutSeconds: 3
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /etc/cacheserver/config, readOnly: true}
            {{- if .Values.auth.existingSecret }}
            # A whole folder: a subPath mount would never see a rotated key.
            - {name: auth, mountPath: /etc/cacheserver/auth, readOnly: true}
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ include "cacheserver.name" . }}
        {{- with .Values.auth.existingSecret }}
        - name: auth
          secret:
            secretName: {{ quote . }}
            items:
              - {key: {{ quote $.Values.auth.secretKey }}, path: key}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ quote .Values.persistence.size }}

image:
  repository: ""  # Required: where you pushed the image.
  tag: ""  # Default: the chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: []  # Names of Secrets.

# More than one needs s3.url, since replicas know each other only through the bucket.
replicas: 2

s3:
  url: ""  # s3://BUCKET/PREFIX
  endpoint: ""  # For a store other than AWS.
  region: ""
  # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, where the service account has no cloud role.
  existingSecret: ""

auth:
  existingSecret: ""  # A Secret that holds the key file. A change reaches the replicas with no restart.
  secretKey: key
  allowOpen: false  # With no Secret: whoever reaches the server may read, write and purge everything.

# Each replica's own disk. The server uses 90% of it unless diskSize says otherwise.
persistence:
  size: 100Gi
  storageClass: ""
diskSize: ""
memorySize: 1GiB

# Seconds. The pod's grace period is these two and 30 more.
shutdownDelay: 10  # Not ready but still serving, while load balancers take notice.
drainTimeout: 60

logFormat: json

# The text of the config file, for every other setting: --set-file config=cacheserver.toml
config: ""

serviceAccount:
  create: true
  name: ""
  annotations: {}  # For a cloud role, such as eks.amazonaws.com/role-arn.

service:
  type: ClusterIP
  port: 8080
  sessionAffinity: None  # ClientIP lets a runner read at once what it has just stored. Some load balancers refuse it.
  annotations: {}

ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecret: ""
  # The controller must let bodies as large as your largest entry through. For --share-work with several replicas,
  # it must also hash on the header Cacheserver-Affinity.
  annotations: {}

# These need the Prometheus operator.
monitoring:
  enabled: false
  tokenSecret: ""  # A Secret whose `token` is from `cacheserver token --metrics`.
  interval: 30s
  labels: {}  # What your Prometheus selects by.
  rules: ""  # --set-file monitoring.rules=deploy/monitoring/rules.yml

maxUnavailable: 1

# One process serves, so more than two cores go unused. Leave 1Gi beside memorySize.
resources:
  requests: {cpu: "1", memory: 2Gi}
  limits: {memory: 3Gi}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch  # Otherwise each start walks every blob.
  seccompProfile: {type: RuntimeDefault}

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

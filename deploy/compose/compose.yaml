# In this folder:  docker compose up -d
#
# Secrets are made on the first start. Every port is on loopback until PUBLISH says otherwise.
name: cacheserver

x-image: &image
  build:
    context: ../..
    dockerfile: deploy/image/Dockerfile
  read_only: true
  security_opt: ["no-new-privileges:true"]

# These are no secret. The store has no published port, and only the server is on its network.
x-store-access: &store-access
  AWS_ACCESS_KEY_ID: internal
  AWS_SECRET_ACCESS_KEY: internal-network-only

x-settings: &settings
  <<: *store-access
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"
  CACHESERVER_AUTH_KEY_FILE: /keys/key
  CACHESERVER_CONFIG: /etc/cacheserver.toml
  CACHESERVER_S3_ENDPOINT: http://s3:8333
  CACHESERVER_S3_URL: s3://compile-cache/cache

services:
  cacheserver:
    <<: *image
    environment: *settings
    cap_drop: [ALL]
    ports: ["${PUBLISH:-127.0.0.1:8080}:8080"]
    volumes:
      - data:/data
      - keys:/keys
      - ./cacheserver.toml:/etc/cacheserver.toml:ro
    networks: [default, store]
    depends_on:
      setup: {condition: service_completed_successfully}
      s3: {condition: service_started}  # So that the store stops after the drain.
    stop_grace_period: 90s
    restart: unless-stopped

  setup:
    <<: *image
    entrypoint: [python3, /setup.py, /secrets]
    user: "0"  # To hand the new key to the server's user.
    environment: *settings
    volumes:
      - keys:/keys
      - secrets:/secrets
      - ./setup.py:/setup.py:ro
      - ./cacheserver.toml:/etc/cacheserver.toml:ro
    networks: [store]
    depends_on: [s3]

  s3:
    image: chrislusf/seaweedfs:4.18
    entrypoint: [weed, server, -s3, -dir=/data, -ip=s3, -ip.bind=0.0.0.0, -volume.max=0, -master.volumeSizeLimitMB=1024]
    environment: *store-access
    volumes: ["bucket:/data"]
    networks: [store]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - prometheus:/prometheus
      - secrets:/secrets:ro
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../monitoring/rules.yml:/etc/prometheus/rules.yml:ro
    depends_on:
      setup: {condition: service_completed_successfully}
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_AUTH_ANONYMOUS_ENABLED: "true"  # As a viewer.
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/dashboards/cacheserver.json
      GF_SECURITY_ADMIN_PASSWORD__FILE: /secrets/grafana-password
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - grafana:/var/lib/grafana
      - secrets:/secrets:ro
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/cacheserver.yml:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/cacheserver.yml:ro
      - ../monitoring/dashboard.json:/etc/dashboards/cacheserver.json:ro
    depends_on:
      setup: {condition: service_completed_successfully}
    restart: unless-stopped

networks:
  store: {internal: true}

volumes:
  bucket:
  data:
  grafana:
  keys:
  prometheus:
  secrets:

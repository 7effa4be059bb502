# The scrape job must be called cacheserver. Tests: promtool test rules rules-test.yml
groups:
  - name: cacheserver-rates
    interval: 1m
    rules:
      - record: project_cuda:cacheserver_misses:rate5m
        expr: sum by (project, cuda) (rate(cacheserver_misses_total{kind="result"}[5m]))
      # A scope that has only missed has no series of hits.
      - record: project_cuda:cacheserver_hits:rate5m
        expr: |
          sum by (project, cuda) (rate(cacheserver_hits_total{kind="result"}[5m]))
          or 0 * project_cuda:cacheserver_misses:rate5m
      - record: project_cuda:cacheserver_compiles:rate5m
        expr: project_cuda:cacheserver_hits:rate5m + project_cuda:cacheserver_misses:rate5m
      - record: project_cuda:cacheserver_hit_rate:ratio1h
        expr: |
          sum_over_time(project_cuda:cacheserver_hits:rate5m[1h])
          / (sum_over_time(project_cuda:cacheserver_compiles:rate5m[1h]) > 0)
      - record: project_cuda:cacheserver_hit_rate:ratio7d
        expr: |
          sum_over_time(project_cuda:cacheserver_hits:rate5m[7d])
          / (sum_over_time(project_cuda:cacheserver_compiles:rate5m[7d]) > 0)

  - name: cacheserver-alerts
    rules:
      - alert: CacheserverDown
        expr: up{job="cacheserver"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
          description: Read its log. If it is running, the metrics token has expired or its key is gone, so make a new one.

      - alert: CacheserverHitRateFell
        # One cold build can hold the hour's rate down for an hour, so it must stay down for longer.
        expr: |
          project_cuda:cacheserver_hit_rate:ratio1h < 0.6 * project_cuda:cacheserver_hit_rate:ratio7d
          and 3600 * avg_over_time(project_cuda:cacheserver_misses:rate5m[1h]) > 100
        for: 90m
        labels: {severity: warning}
        annotations:
          summary: "The hit rate of {{ $labels.project }} ({{ $labels.cuda }}) fell to {{ $value | humanizePercentage }}."
          description: >-
            Find the first job that fell on the status page, and see what changed there: compiler, flags,
            checkout path, or a token that may not write. docs/misses.md has the causes.

      - alert: CacheserverBacklogAgeing
        expr: cacheserver_s3_backlog_age_seconds > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Entries on {{ $labels.instance }} have waited {{ $value | humanizeDuration }} for upload."
          description: >-
            Keep this replica's disk: it holds their only copy. The status page names any S3 problem.
            If there is none, the link to the bucket is too slow for the rate of stores.

      - alert: CacheserverS3Errors
        # By verb, so that steady listings do not hide that every upload fails.
        expr: rate(cacheserver_s3_errors_total[10m]) / rate(cacheserver_s3_requests_total[10m]) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of S3 {{ $labels.verb }} requests from {{ $labels.instance }} fail."
          description: The log has the store's answer. Check credentials, bucket policy and endpoint against docs/s3.md.

      - alert: CacheserverFollowLag
        expr: cacheserver_s3_follow_lag_seconds > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is {{ $value | humanizeDuration }} behind the bucket."
          description: It misses what other replicas store, and serves what they purge. Check that it may list and read the bucket.

      - alert: CacheserverClockSkew
        expr: abs(cacheserver_s3_clock_skew_seconds) > 30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The clock of {{ $labels.instance }} is {{ $value | humanizeDuration }} off S3's."
          description: Mend the host's time service. A replica that is minutes off stops uploading.

      - alert: CacheserverCorruption
        expr: increase(cacheserver_errors_total{cause=~"corrupt_blob|missing_blob|corrupt_pack"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} found damage: {{ $labels.cause }}."
          description: >-
            No build got the damaged bytes. Run `cacheserver verify`. If it happens again, replace the disk,
            or find what else writes to the data directory or the bucket.

      - alert: CacheserverStoresRefused
        expr: increase(cacheserver_errors_total{cause=~"disk_full|backlog_full"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses stores: {{ $labels.cause }}."
          description: >-
            For disk_full, make the volume larger than --disk-size, or lower that.
            For backlog_full, mend S3, or raise --s3-backlog-size.

      - alert: CacheserverWrongHit
        expr: increase(cacheserver_wrong_hits_total[6h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "A job has compiled a hit from {{ $labels.instance }} again, and got another object."
          description: That job's summary names the file and the token. Purge what the token has stored, and find out how it came to store it.

      - alert: CacheserverLimitNotApplied
        expr: increase(cacheserver_errors_total{cause=~"shrink_unconfirmed"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The --s3-size or --s3-ttl of {{ $labels.instance }} would delete most of the bucket."
          description: The replica does not apply it, so the bucket may grow. Correct it, or start once with --s3-allow-shrink.

      - alert: CacheserverDiskThrashing
        # Half the disk turns over in an hour, or what was evicted is soon compiled again.
        expr: |
          increase(cacheserver_evicted_bytes_total[1h]) > 0.5 * cacheserver_disk_size_bytes
          or (
            increase(cacheserver_eviction_misses_total[1h]) > 100
            and increase(cacheserver_evictions_total[1h]) > 0
            and on (job, instance)
              sum by (job, instance) (rate(cacheserver_eviction_misses_total[1h]))
              > 0.25 * sum by (job, instance) (rate(cacheserver_misses_total{kind="result"}[1h]))
          )
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} is too small for its builds."
          description: Run `cacheserver tune` on its trace to see what a larger --disk-size or another policy would save.

# Each alert fires for its fault, and for none of the healthy cases beside it.
rule_files: [rules.yml]
tests:
  - name: the hit rate falls for good, for one cold build, and in a project that is nearly idle
    interval: 1m
    input_series:
      - {series: 'cacheserver_hits_total{kind="result",project="fell",cuda="12.4"}', values: 0+90x600 stale}
      - {series: 'cacheserver_hits_total{kind="manifest",project="fell",cuda="12.4"}', values: 0+900x800}
      - {series: 'cacheserver_misses_total{kind="result",project="fell",cuda="12.4"}', values: 0+10x600 6100+100x199}
      - {series: 'cacheserver_hits_total{kind="result",project="once",cuda="12.4"}', values: 0+90x800}
      - {series: 'cacheserver_misses_total{kind="result",project="once",cuda="12.4"}', values: 0x600 0+1000x9 9000x190}
      - {series: 'cacheserver_hits_total{kind="result",project="idle",cuda="cpu"}', values: 0+9x600 5400x199}
      - {series: 'cacheserver_misses_total{kind="result",project="idle",cuda="cpu"}', values: 0+1x800}
    promql_expr_test:
      - expr: round(100 * project_cuda:cacheserver_hit_rate:ratio1h{project="fell"})
        eval_time: 9h
        exp_samples: [{labels: '{project="fell",cuda="12.4"}', value: 90}]
      - &firing
        expr: count by (alertname, project, instance) (max_over_time(ALERTS{alertstate="firing"}[1d]))
        eval_time: 780m
        exp_samples: [{labels: '{alertname="CacheserverHitRateFell",project="fell"}', value: 1}]

  - name: a replica is down, and another restarts
    interval: 1m
    input_series:
      - {series: 'up{job="cacheserver",instance="bad"}', values: 1x10 0x10}
      - {series: 'up{job="cacheserver",instance="good"}', values: 1x10 0 0 1x10}
    promql_expr_test:
      - <<: *firing
        eval_time: 2h
        exp_samples: [{labels: '{alertname="CacheserverDown",instance="bad"}', value: 1}]

  - name: S3 trouble
    interval: 1m
    input_series:
      - {series: 'cacheserver_s3_backlog_age_seconds{instance="bad"}', values: 0+60x40}
      - {series: 'cacheserver_s3_backlog_age_seconds{instance="good"}', values: 3x20 60 120 180 3x20}
      - {series: 'cacheserver_s3_follow_lag_seconds{instance="bad"}', values: 0+60x40}
      - {series: 'cacheserver_s3_follow_lag_seconds{instance="good"}', values: 2x40}
      - {series: 'cacheserver_s3_clock_skew_seconds{instance="bad"}', values: -90+0x40}
      - {series: 'cacheserver_s3_clock_skew_seconds{instance="good"}', values: 1x40}
      - {series: 'cacheserver_s3_requests_total{instance="bad",verb="LIST"}', values: 0+100x40}
      - {series: 'cacheserver_s3_errors_total{instance="bad",verb="LIST"}', values: 0x40}
      - {series: 'cacheserver_s3_requests_total{instance="bad",verb="PUT"}', values: 0+2x40}
      - {series: 'cacheserver_s3_errors_total{instance="bad",verb="PUT"}', values: 0+2x40}
      - {series: 'cacheserver_s3_requests_total{instance="good",verb="PUT"}', values: 0+100x40}
      - {series: 'cacheserver_s3_errors_total{instance="good",verb="PUT"}', values: 0+1x40}
    promql_expr_test:
      - <<: *firing
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="CacheserverBacklogAgeing",instance="bad"}', value: 1}
          - {labels: '{alertname="CacheserverClockSkew",instance="bad"}', value: 1}
          - {labels: '{alertname="CacheserverFollowLag",instance="bad"}', value: 1}
          - {labels: '{alertname="CacheserverS3Errors",instance="bad"}', value: 1}
    alert_rule_test:
      - alertname: CacheserverS3Errors
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, verb: PUT, severity: warning}
            exp_annotations:
              summary: 100% of S3 PUT requests from bad fail.
              description: The log has the store's answer. Check credentials, bucket policy and endpoint against docs/s3.md.

  - name: one damaged blob and one refused store count, and a client's mistakes do not
    interval: 1m
    input_series:
      - {series: 'cacheserver_errors_total{instance="bad",cause="corrupt_blob"}', values: 0x10 1x10}
      - {series: 'cacheserver_errors_total{instance="bad",cause="disk_full"}', values: 0x10 1x10}
      - {series: 'cacheserver_errors_total{instance="bad",cause="shrink_unconfirmed"}', values: 0x10 1x10}
      - {series: 'cacheserver_errors_total{instance="good",cause="damaged_upload"}', values: 0+5x20}
    promql_expr_test:
      - <<: *firing
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="CacheserverCorruption",instance="bad"}', value: 1}
          - {labels: '{alertname="CacheserverLimitNotApplied",instance="bad"}', value: 1}
          - {labels: '{alertname="CacheserverStoresRefused",instance="bad"}', value: 1}

  - name: one wrong hit
    interval: 1m
    input_series:
      - {series: 'cacheserver_wrong_hits_total{instance="bad"}', values: 0x30 1x90}
      - {series: 'cacheserver_wrong_hits_total{instance="good"}', values: 0x120}
    promql_expr_test:
      - <<: *firing
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="CacheserverWrongHit",instance="bad"}', value: 1}

  - name: two kinds of thrashing, and a full disk that evicts what nobody wants
    interval: 1m
    input_series:
      - {series: 'cacheserver_disk_size_bytes{instance="churning"}', values: 1000x120}
      - {series: 'cacheserver_evicted_bytes_total{instance="churning"}', values: 0+20x120}
      - {series: 'cacheserver_evictions_total{instance="missing"}', values: 0+10x120}
      - {series: 'cacheserver_eviction_misses_total{instance="missing"}', values: 0+10x120}
      - {series: 'cacheserver_misses_total{instance="missing",kind="result"}', values: 0+20x120}
      - {series: 'cacheserver_disk_size_bytes{instance="good"}', values: 1000x120}
      - {series: 'cacheserver_evicted_bytes_total{instance="good"}', values: 0+1x120}
      - {series: 'cacheserver_evictions_total{instance="good"}', values: 0+10x120}
      - {series: 'cacheserver_eviction_misses_total{instance="good"}', values: 0+10x120}
      - {series: 'cacheserver_misses_total{instance="good",kind="result"}', values: 0+500x120}
    promql_expr_test:
      - <<: *firing
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="CacheserverDiskThrashing",instance="churning"}', value: 1}
          - {labels: '{alertname="CacheserverDiskThrashing",instance="missing"}', value: 1}

apiVersion: 1
providers:
  - name: cacheserver
    type: file
    options:
      path: /etc/dashboards

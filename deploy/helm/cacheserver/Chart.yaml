apiVersion: v2
name: cacheserver
description: A compile cache server for ccache and sccache, in front of S3
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.25.0-0"

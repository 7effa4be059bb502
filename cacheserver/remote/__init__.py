"""The S3 tier: packs, and the work that keeps a replica and the bucket in step."""

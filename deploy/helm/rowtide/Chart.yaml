apiVersion: v2
name: rowtide
description: Replicates PostgreSQL, MySQL or MariaDB tables to ClickHouse or Kafka, with a Deployment for each pipeline
type: application
version: 0.1.0
kubeVersion: ">=1.27.0-0"

# helm install cdc deploy/helm/rowtide --values deploy/helm/example.yaml
image: registry.example.com/rowtide:1
console:
  token: {name: rowtide, key: token}

defaults:
  secrets:
    SOURCE_PASSWORD: {name: rowtide, key: source}
    SINK_PASSWORD: {name: rowtide, key: sink}

pipelines:
  # The state is in PostgreSQL, so a second pod stands by.
  shop:
    config: |
      source: postgres://cdc:${SOURCE_PASSWORD}@db/shop
      sink: clickhouse://rowtide:${SINK_PASSWORD}@clickhouse:9000/shop
      state: ${STATE_URL}
    secrets:
      STATE_URL: {name: rowtide, key: state}
    memory: 1Gi

  # No state, so one pod keeps it on a volume.
  billing:
    config: |
      source: postgres://cdc:${SOURCE_PASSWORD}@db/billing
      sink: clickhouse://rowtide:${SINK_PASSWORD}@clickhouse:9000/billing
      tables: [public.*, "!public.tmp_*"]

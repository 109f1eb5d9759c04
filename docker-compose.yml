# The servers that the testbed otherwise runs as plain processes. To point the tests at them:
#
#   docker compose up --wait
#   export ROWTIDE_TEST_POSTGRES=postgres://postgres:rowtide@127.0.0.1:5432/postgres
#   export ROWTIDE_TEST_CLICKHOUSE=clickhouse://rowtide:rowtide@127.0.0.1:9000
#
# The passwords are no secret, so the ports are open to this machine only.
name: rowtide

services:
  postgres:
    image: postgres:18.6
    command:
      - postgres
      - --wal_level=logical
      - --max_replication_slots=100
      - --max_wal_senders=100
      - --max_connections=300
      - --timezone=UTC
    environment:
      POSTGRES_PASSWORD: rowtide
      POSTGRES_INITDB_ARGS: --encoding=UTF8 --no-locale
    shm_size: 256mb
    ports:
      - 127.0.0.1:5432:5432
    healthcheck:
      # Over TCP, because the image's temporary set-up server answers on the socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]
      interval: 1s
      retries: 60

  clickhouse:
    image: clickhouse/clickhouse-server:26.7
    environment:
      CLICKHOUSE_USER: rowtide
      CLICKHOUSE_PASSWORD: rowtide
      CLICKHOUSE_DEFAULT_ACCESS_MANAGEMENT: "1"
    ulimits:
      nofile: 262144
    ports:
      - 127.0.0.1:9000:9000
      - 127.0.0.1:8123:8123
    healthcheck:
      # By the service's name, because the image's temporary set-up server answers on loopback.
      test: [CMD, clickhouse-client, --host=clickhouse, --user=rowtide, --password=rowtide, --query=SELECT 1]
      interval: 1s
      retries: 60

# The servers that the testbed otherwise runs as plain processes. To point the tests at them:
#
#   docker compose up --wait
#   export ROWTIDE_TEST_POSTGRES=postgres://postgres:rowtide@127.0.0.1:5432/postgres
#   export ROWTIDE_TEST_MYSQL=mysql://root:rowtide@127.0.0.1:3306
#   export ROWTIDE_TEST_MARIADB=mariadb://root:rowtide@127.0.0.1:3307
#   export ROWTIDE_TEST_CLICKHOUSE=clickhouse://rowtide:rowtide@127.0.0.1:9000
#   export ROWTIDE_TEST_KAFKA=kafka://127.0.0.1:9092
#
# `docker compose up --wait rowtide` instead builds rowtide, and has it replicate PostgreSQL into ClickHouse.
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

  mysql:
    image: mysql:9.6.0
    command:
      - --gtid-mode=ON
      - --enforce-gtid-consistency=ON
      - --binlog-row-metadata=FULL
      - --max-connections=300
      - --default-time-zone=+00:00
    environment:
      MYSQL_ROOT_PASSWORD: rowtide
    ports:
      - 127.0.0.1:3306:3306
    healthcheck:
      # Over TCP, as for PostgreSQL.
      test: [CMD, mysqladmin, ping, --host=127.0.0.1, --user=root, --password=rowtide]
      interval: 1s
      retries: 120

  mariadb:
    image: mariadb:10.11
    command:
      - --log-bin=binlog
      - --server-id=2
      - --sync-binlog=1
      - --binlog-format=ROW
      - --binlog-row-metadata=FULL
      - --max-connections=300
      - --default-time-zone=+00:00
    environment:
      MARIADB_ROOT_PASSWORD: rowtide
    ports:
      - 127.0.0.1:3307:3306
    healthcheck:
      test: [CMD, healthcheck.sh, --connect, --innodb_initialized]
      interval: 1s
      retries: 120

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

  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      # A client is sent on to the address of the listener it came by: this machine's, or kafka:19092 from a container.
      KAFKA_LISTENERS: HOST://:9092,CONTAINERS://:19092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,CONTAINERS://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTAINERS:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_NUM_PARTITIONS: "3"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
    ports:
      - 127.0.0.1:9092:9092
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server=127.0.0.1:9092, --list]
      interval: 5s
      retries: 24

  # rowtide refuses a database that has no table.
  seed:
    profiles: [rowtide]
    image: postgres:18.6
    command:
      - psql
      - postgres://postgres:rowtide@postgres:5432/postgres
      - --command=CREATE TABLE IF NOT EXISTS orders (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, item text NOT NULL)
    depends_on:
      postgres: {condition: service_healthy}

  rowtide:
    profiles: [rowtide]
    build: .
    command: [run]
    environment:
      ROWTIDE_SOURCE: postgres://postgres:rowtide@postgres:5432/postgres
      ROWTIDE_SINK: clickhouse://rowtide:rowtide@clickhouse:9000/shop
      ROWTIDE_NAME: shop
      ROWTIDE_STATE: /var/lib/rowtide/state
      ROWTIDE_LISTEN: :8484
      ROWTIDE_TOKEN: rowtide-compose-token
      ROWTIDE_ALLOW_HOST: rowtide
    ports:
      - 127.0.0.1:8484:8484
    volumes:
      - state:/var/lib/rowtide
      - tmp:/tmp
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # Half as much again as the default budget.
    mem_limit: 384m
    restart: on-failure
    # A clean stop can outlast the default 10 s.
    stop_grace_period: 30s
    healthcheck:
      # The image has no HTTP client. This passes once the pipeline has state.
      test: [CMD, rowtide, status]
      interval: 5s
      retries: 24
    depends_on:
      seed: {condition: service_completed_successfully}
      clickhouse: {condition: service_healthy}

volumes:
  state:
  # Not a tmpfs, whose files would count as memory.
  tmp:

# One machine, for a try-out. In real use the key holder belongs on another, under another administrator.
#
# The first line draws the database's password once, and Compose reads it from .env. Keep that file: PostgreSQL
# remembers the password that it was first started with.
#
#   test -e .env || (umask 077; printf 'POSTGRES_PASSWORD=%s\nOWNER=%s\n' $(openssl rand -hex 16) $(id -u) > .env)
#   docker compose run --name veilmatch-init init
#   docker cp veilmatch-init:/deploy/client client && docker rm veilmatch-init
#   docker compose up --detach
#   export VEILMATCH_CLIENT_SERVER=127.0.0.1:7461 VEILMATCH_CLIENT_KEYHOLDER=127.0.0.1:7462
#   veilmatch --profile client collection list
#
# The gateway gets a profile of its own, for the collections that it is to serve, and a certificate. Any face model goes
# into ./models. It then answers at https://127.0.0.1:7463:
#
#   veilmatch --profile client access issue gateway --right gateway --collection staff --out gateway
#   openssl req -x509 -newkey rsa:3072 -nodes -days 365 -subj /CN=gateway -addext subjectAltName=IP:127.0.0.1 \
#     -keyout gateway/tls.key -out gateway/tls.crt
#   mkdir -p models
#   docker compose --profile gateway up --detach
#   curl --cacert gateway/tls.crt https://127.0.0.1:7463/health

x-veilmatch: &veilmatch
  build: .
  pull_policy: build  # Otherwise an image of older code would be kept.
  stop_grace_period: 40s

x-database: &database postgresql://veilmatch:${POSTGRES_PASSWORD:?see the top of compose.yaml}@postgres/veilmatch

services:
  init:
    <<: *veilmatch
    profiles: [init]
    command: init /deploy --host server --keyholder-host keyholder
    environment:
      VEILMATCH_SERVER_DATABASE: *database
    volumes: ["server:/deploy/server", "keyholder:/deploy/keyholder"]
    depends_on: &after-postgres
      postgres:
        condition: service_healthy

  server:
    <<: *veilmatch
    command: serve /deploy/server
    environment:
      VEILMATCH_SERVER_DATABASE: *database
      VEILMATCH_SERVER_LISTEN: 0.0.0.0:7461
    ports: ["127.0.0.1:7461:7461"]
    volumes: ["server:/deploy/server"]
    depends_on: *after-postgres
    restart: unless-stopped

  keyholder:
    <<: *veilmatch
    command: keyholder /deploy/keyholder
    environment:
      VEILMATCH_KEYHOLDER_LISTEN: 0.0.0.0:7462
    ports: ["127.0.0.1:7462:7462"]
    volumes: ["keyholder:/deploy/keyholder"]
    restart: unless-stopped

  # It runs as the owner of ./gateway, since nobody else can read that folder.
  gateway:
    <<: *veilmatch
    profiles: [gateway]
    command: >-
      gateway --profile /profile --listen 0.0.0.0:7463 --certificate /profile/tls.crt --private-key /profile/tls.key
    user: "${OWNER:-1000}"
    environment:
      HOME: /tmp
      HF_HOME: /models/fetched
      VEILMATCH_MODEL_DIR: /models
      VEILMATCH_CLIENT_SERVER: server:7461
      VEILMATCH_CLIENT_KEYHOLDER: keyholder:7462
    ports: ["127.0.0.1:7463:7463"]
    volumes: ["./gateway:/profile:ro", "./models:/models"]
    depends_on: [server, keyholder]
    restart: unless-stopped

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: veilmatch
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?see the top of compose.yaml}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: pg_isready --host 127.0.0.1 --username veilmatch
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  server:
  keyholder:
  postgres:

# One machine, for a try-out. In real use the key holder belongs on another, under another administrator.
#
# The first line draws the database's password once, and Compose reads it from .env. Keep that file: PostgreSQL
# remembers the password that it was first started with.
#
#   test -e .env || (umask 077; printf 'POSTGRES_PASSWORD=%s\nOWNER=%s\n' $(openssl rand -hex 16) $(id -u) > .env)
#   docker compose run --name veilmatch-init init
#   docker cp veilmatch-init:/deploy/client client && docker rm veilmatch-init
#   docker compose up --detach
#   veilmatch --profile client collection list
#
# The gateway gets a profile of its own, for the collections that it is to serve, and then answers at http://127.0.0.1:7463:
#
#   veilmatch --profile client access issue gateway --right gateway --collection staff --out gateway
#   docker compose --profile gateway up --detach

x-veilmatch: &veilmatch
  build: .
  image: veilmatch
  stop_grace_period: 40s

x-database: &database postgresql://veilmatch:${POSTGRES_PASSWORD:?see the top of compose.yaml}@postgres/veilmatch

services:
  init:
    <<: *veilmatch
    profiles: [init]
    command: init /deploy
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

  # It shares the host's network, since its profile reaches the services at 127.0.0.1, and plain HTTP is for loopback
  # only. For other machines, mount a certificate and add --listen, --certificate and --private-key.
  gateway:
    <<: *veilmatch
    profiles: [gateway]
    command: gateway --profile /profile
    user: "${OWNER:-1000}"
    environment:
      HOME: /tmp
    network_mode: host
    volumes: ["./gateway:/profile:ro"]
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

# In this folder: openssl rand -hex 24 > token && POSTGRES_PASSWORD=… docker compose up --build
# The console is then at http://127.0.0.1:9470, and Grafana at http://127.0.0.1:3000.
name: weir
services:
  weir:
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: [serve, /apps, --listen, "0.0.0.0:9470", --token-file, /run/secrets/weir_token]
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password}
    secrets: [weir_token]
    volumes: ["./apps:/apps:ro", "weir:/home/nonroot"]
    ports: ["127.0.0.1:9470:9470"]
    stop_grace_period: 35s
    restart: unless-stopped
    depends_on: [postgres, stream]
  postgres:
    image: postgres:17
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password}
    volumes: ["postgres:/var/lib/postgresql/data"]
    restart: unless-stopped
  nats:
    image: nats:2.11
    command: [--jetstream, --store_dir, /data]
    volumes: ["nats:/data"]
    ports: ["127.0.0.1:4222:4222"]
    restart: unless-stopped
  stream:
    image: natsio/nats-box:0.18.0
    command: [nats, --server, nats, stream, add, EVENTS, --subjects, "events.>", --defaults]
    restart: on-failure
    depends_on: [nats]
  prometheus:
    image: prom/prometheus:v3.5.0
    secrets: [weir_token]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    restart: unless-stopped
  grafana:
    image: grafana/grafana:12.1.0
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/weir.yml:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/weir.yml:ro
      - ./grafana/weir.json:/etc/grafana/dashboards/weir.json:ro
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped
secrets:
  weir_token: {file: ./token}
volumes: {weir: {}, postgres: {}, nats: {}, prometheus: {}}

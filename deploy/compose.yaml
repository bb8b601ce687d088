# POSTGRES_PASSWORD=$(openssl rand -hex 16) docker compose -f deploy/compose.yaml up
name: shop

services:
  shop:
    build: { context: .., dockerfile: deploy/Dockerfile }
    deploy: { replicas: 2 }
    environment:
      NONSTICK_STORE: postgresql://postgres:${POSTGRES_PASSWORD:?set a password}@store/postgres
      NONSTICK_PUBLIC_URL: http://localhost:8000/mcp
    depends_on:
      store: { condition: service_healthy }
    stop_grace_period: 40s # --drain, Limits.shutdown, and 10 s to spare
    volumes: ["ledger:/home/app"]

  balancer:
    image: nginx:stable
    configs: [{ source: balancer, target: /etc/nginx/conf.d/default.conf }]
    depends_on: [shop]
    ports: ["127.0.0.1:8000:80"]

  store:
    image: postgres:17
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set a password}
    healthcheck: { test: [CMD, pg_isready, -h, 127.0.0.1, -U, postgres], interval: 2s, retries: 30 }
    volumes: ["store:/var/lib/postgresql/data"]

configs:
  balancer:
    content: |
      server {
          client_max_body_size 16m;
          location / {
              proxy_pass http://shop:8000;  # the name has an address for each replica
              proxy_http_version 1.1;
              proxy_set_header Host $$http_host;
              proxy_set_header X-Forwarded-For $$proxy_add_x_forwarded_for;
          }
      }

volumes: { ledger: {}, store: {} }

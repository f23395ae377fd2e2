# Two replicas on PostgreSQL, behind one address. docs/operations.md says how to start it.
services:
  foldline:
    build: .
    environment:
      FOLDLINE_DB: postgresql://foldline@db/foldline
      FOLDLINE_UPSTREAM: ${FOLDLINE_UPSTREAM:?the base URL that your agents used before}
      FOLDLINE_ADMIN_TOKEN: ${FOLDLINE_ADMIN_TOKEN:?16 characters or more}
      PGPASSWORD: ${POSTGRES_PASSWORD:?a password for the database}
    deploy:
      replicas: 2
    depends_on:
      db:
        condition: service_healthy
    restart: unless-stopped
    stop_grace_period: 70s # longer than limits.drain_seconds

  front:
    image: caddy:2
    configs:
      - source: front
        target: /etc/caddy/Caddyfile
    ports:
      - 127.0.0.1:8787:8787
    depends_on:
      - foldline
    restart: unless-stopped

  db:
    image: postgres:15
    environment:
      POSTGRES_USER: foldline
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?a password for the database}
    volumes:
      - logs:/var/lib/postgresql/data
    healthcheck:
      test: pg_isready -h 127.0.0.1 -U foldline
      interval: 2s
      retries: 30
    restart: unless-stopped

configs:
  front:
    content: |
      {
        admin off
        log {
          # Caddy would log the X-Api-Key of a request that fails.
          format filter {
            request delete
          }
        }
      }
      :8787 {
        reverse_proxy {
          dynamic a foldline 8787 {
            refresh 5s
          }
          lb_policy header Authorization {
            fallback header X-Api-Key
          }
          lb_try_duration 10s
        }
      }

volumes:
  logs:

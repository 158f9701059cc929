# POSTGRES_PASSWORD=... docker compose -f deploy/compose.yaml up
services:
  postgres:
    image: postgres:15
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, postgres]
      interval: 5s

  export: &export
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    depends_on:
      postgres:
        condition: service_healthy
    environment:
      POSTGRES_HOST: postgres
      POSTGRES_USERNAME: postgres
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD}
      EXPORT_INTERVAL: 5min
    ports:
      - 127.0.0.1:8080:8080
    volumes:
      - parquet:/data
    restart: unless-stopped
    # longer than the shutdown timeout of 30 s
    stop_grace_period: 40s

  mirror:
    <<: *export
    profiles: [mirror]
    command: [postgres, mirror]
    ports:
      - 127.0.0.1:8081:8080
    volumes:
      - lake:/data

volumes:
  database:
  parquet:
  lake:

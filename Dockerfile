# One image for workers, API servers and migrations. It has no embedded Temporal or PostgreSQL.
FROM python:3.11.14-slim-bookworm AS base
ENV PATH=/opt/venv/bin:$PATH

FROM base AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/root/.cache/pip \
    python -m venv /opt/venv \
    && /opt/venv/bin/pip install --constraint constraints.txt '.[openai,anthropic]'

FROM base
RUN useradd --uid 10001 --home-dir /data --no-create-home perdure \
    && install --directory --owner perdure /data
COPY --from=build /opt/venv /opt/venv
COPY workflows /app/workflows
COPY activities /app/activities
# Tools work in /data, so that they cannot change the code in /app.
ENV PYTHONPATH=/app PYTHONUNBUFFERED=1
WORKDIR /data
# A number, so that Kubernetes can check runAsNonRoot.
USER 10001
ENTRYPOINT ["perdure"]
CMD ["worker"]

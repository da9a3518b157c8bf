# Debian, not Alpine: the CEL evaluator's wheels need glibc.
FROM python:3.11-slim-bookworm AS build
WORKDIR /src
COPY requirements.lock ./
# The lock leaves out what only `gpuquota demo` needs, so `pip check` comes before gpuquota is installed.
RUN python -m venv /opt/gpuquota \
    && /opt/gpuquota/bin/pip install --no-cache-dir --no-deps --only-binary :all: -r requirements.lock \
    && /opt/gpuquota/bin/pip check
COPY pyproject.toml README.md LICENSE ./
COPY operator operator
RUN /opt/gpuquota/bin/pip install --no-cache-dir --no-deps . \
    && /opt/gpuquota/bin/pip uninstall --yes pip setuptools

FROM python:3.11-slim-bookworm
LABEL org.opencontainers.image.title="gpuquota" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /opt/gpuquota /opt/gpuquota
# The root is read-only, and the user has no entry in /etc/passwd for libraries to look up.
ENV PYTHONDONTWRITEBYTECODE=1 PYTHONUNBUFFERED=1 HOME=/nonexistent USER=gpuquota
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/opt/gpuquota/bin/gpuquota"]
CMD ["operator", "--listen=:8080"]

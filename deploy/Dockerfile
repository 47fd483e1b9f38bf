# The refund example. Build it from the root of the checkout: docker build -f deploy/Dockerfile .
FROM python:3.11-slim

WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY gridctx gridctx
COPY pytest_gridctx pytest_gridctx
COPY grafana/dashboards grafana/dashboards
COPY deploy/prometheus/alerts.yml deploy/prometheus/
RUN pip install --no-cache-dir --disable-pip-version-check -c constraints.txt .

WORKDIR /app
COPY examples examples
COPY deploy/set_up_shards.py ./

ENV PYTHONUNBUFFERED=1
USER 65534:65534
EXPOSE 8080
CMD ["python", "-m", "examples.refund", "--host=0.0.0.0", "--port=8080", "--ledger=/tmp/ledger.db"]

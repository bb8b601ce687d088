# Build from the root of the checkout: docker build -f deploy/Dockerfile -t shop .
FROM python:3.13-slim

COPY pyproject.toml README.md LICENSE /nonstick/
COPY src /nonstick/src
RUN pip install --no-cache-dir '/nonstick[otel]' && useradd --uid 1000 --create-home app

COPY examples /app
USER 1000
WORKDIR /home/app
EXPOSE 8000
CMD ["nonstick", "serve", "/app/shop.py", "--host", "0.0.0.0", "--port", "8000", "--drain", "5"]

FROM python:3.12-slim

COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
RUN pip install --no-cache-dir '/source[faces,gateway,postgres]' \
    && useradd --system --create-home --uid 7461 veilmatch \
    && install -d -o veilmatch -m 700 /deploy /deploy/server /deploy/keyholder /deploy/client

USER veilmatch
ENTRYPOINT ["veilmatch"]

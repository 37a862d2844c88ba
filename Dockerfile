FROM python:3.12-slim

COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
RUN pip install --no-cache-dir '/source[faces,gateway,postgres]' \
    && groupadd --gid 7461 veilmatch \
    && useradd --create-home --uid 7461 --gid 7461 veilmatch \
    && install -d -o veilmatch -m 700 /deploy /deploy/server /deploy/keyholder /deploy/client

# Kubernetes can tell that a user is not root only from a number.
USER 7461:7461
ENTRYPOINT ["veilmatch"]

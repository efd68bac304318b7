# The plain install with MQTT: every model runs, on the CPU. See docs/deployment.md.
FROM python:3.13-slim

RUN apt-get update \
    && apt-get install -y --no-install-recommends libportaudio2 libasound2-plugins \
    && rm -rf /var/lib/apt/lists/*
COPY . /source
RUN pip install --no-cache-dir "/source[mqtt]" \
    && useradd --system --create-home --groups audio sedstream \
    && install -d -o sedstream /data

USER sedstream
WORKDIR /data
VOLUME /data
# A container's host name changes, and Home Assistant knows sensors by their node.
ENTRYPOINT ["sedstream", "listen", "--state-dir", "/data/state", "--node", "sedstream"]

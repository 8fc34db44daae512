# Both commands, netmon and netmon-agent, without torch: so no probes.
FROM python:3.12.11-slim-bookworm AS build
COPY . /src
RUN python -m venv /opt/netmon && /opt/netmon/bin/pip install --no-cache-dir '/src[kubernetes]'

FROM python:3.12.11-slim-bookworm
# The sweeper and the 64-bit wait counter need libibumad.
RUN apt-get update && apt-get install -y --no-install-recommends libibumad3 && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/netmon /opt/netmon
ENV PATH=/opt/netmon/bin:$PATH NETMON_DATA_DIR=/var/lib/netmon PYTHONUNBUFFERED=1
# A new named volume takes its owner from this folder.
RUN install -d -o 65534 -g 65534 /var/lib/netmon
USER 65534:65534
EXPOSE 8493
CMD ["netmon", "serve", "--host", "0.0.0.0"]

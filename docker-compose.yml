# With no settings this serves the demo. MASKSDM_MODEL and MASKSDM_STACK name your own directories.
# See docs/deployment.md.
name: masksdm

x-image: &image
  build:
    context: .
    dockerfile: docker/Dockerfile
    args:
      TORCH_INDEX_URL: ${TORCH_INDEX_URL:-}
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  masksdm:
    <<: *image
    command:
      - sh
      - -c
      - if [ -n "$$MASKSDM_MODEL$$MASKSDM_STACK" ]; then exec masksdm serve; else exec masksdm demo; fi
    # Each mount ends in the given path, because requests identify a directory by its name.
    environment:
      MASKSDM_MODEL: ${MASKSDM_MODEL:+/mnt/model/${MASKSDM_MODEL}}
      MASKSDM_STACK: ${MASKSDM_STACK:+/mnt/stack/${MASKSDM_STACK}}
      # The port is published on loopback only.
      MASKSDM_NO_AUTH: "true"
      MASKSDM_HOST: 0.0.0.0
      MASKSDM_PORT: "8000"
      MASKSDM_STATE: /state
      MASKSDM_API_KEY: ${MASKSDM_API_KEY:-}
      MASKSDM_SCHEDULER: ${MASKSDM_SCHEDULER:-}
      MASKSDM_CACHE_MB: ${MASKSDM_CACHE_MB:-}
      MASKSDM_BASEMAP: ${MASKSDM_BASEMAP:-}
      MASKSDM_BASEMAP_CREDIT: ${MASKSDM_BASEMAP_CREDIT:-}
    # Any other setting can be given in this file.
    env_file:
      - path: .env
        required: false
    volumes:
      - state:/state
      - &model
        type: bind
        source: ${MASKSDM_MODEL:-./docker}
        target: /mnt/model/${MASKSDM_MODEL:-unused}
        read_only: true
      - &stack
        type: bind
        source: ${MASKSDM_STACK:-./docker}
        target: /mnt/stack/${MASKSDM_STACK:-unused}
        read_only: true
    ports:
      - 127.0.0.1:${MASKSDM_PORT:-8000}:8000
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import os, urllib.request as r; r.urlopen(f"http://127.0.0.1:{os.environ['MASKSDM_PORT']}/health")
      interval: 10s
      timeout: 5s
      start_period: 3m
    restart: unless-stopped

  # MASKSDM_SCHEDULER=tcp://scheduler:8786 docker compose --profile cluster up --scale worker=4
  # Whoever reaches a Dask port can run any code, so none is published.
  scheduler:
    <<: *image
    profiles: [cluster]
    command: [dask, scheduler, --port, "8786", --no-dashboard]
    restart: unless-stopped

  worker:
    <<: *image
    profiles: [cluster]
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "${MASKSDM_WORKER_CORES:-1}", --memory-limit, "0", --no-dashboard]
    # At the server's own paths. The demo's directories are in its state volume.
    volumes: ["state:/state:ro", *model, *stack]
    restart: unless-stopped

  # docker compose run --rm tools masksdm align ...
  tools:
    <<: *image
    profiles: [tools]
    user: ${MASKSDM_USER:-1000:1000}
    working_dir: /data
    environment:
      HOME: /tmp
      # PyTorch asks for a user name, which an id from the host doesn't have in the image.
      USER: masksdm
    volumes:
      - type: bind
        source: ${MASKSDM_DATA:-./data}
        target: /data

volumes:
  state:

# docker compose -f docker-compose.yml -f docker/compose.gpu.yml up --build
services:
  masksdm: &gpu
    build:
      args:
        TORCH_INDEX_URL: ""
        # Triton compiles a small C module to launch its kernels.
        EXTRA_APT_PACKAGES: gcc libc6-dev
    # Compiled kernels outlive the container, so only the first start compiles them.
    environment:
      TRITON_CACHE_DIR: /var/cache/triton
    volumes:
      - triton-cache:/var/cache/triton
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
  worker: *gpu

volumes:
  triton-cache:

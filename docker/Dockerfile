FROM python:3.11-slim

# rasterio's wheel needs libexpat, which the slim image lacks. compose.gpu.yml adds a C compiler.
ARG EXTRA_APT_PACKAGES=
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libexpat1 $EXTRA_APT_PACKAGES \
    && rm -rf /var/lib/apt/lists/*

# PyTorch's default build for Linux includes CUDA and Triton, so it serves with and without a GPU.
# An index of its CPU builds makes the image several gigabytes smaller.
ARG TORCH_INDEX_URL=
COPY requirements.lock /source/
RUN pip install --no-cache-dir --constraint /source/requirements.lock \
    ${TORCH_INDEX_URL:+--extra-index-url "$TORCH_INDEX_URL"} torch

COPY . /source
RUN pip install --no-cache-dir --constraint /source/requirements.lock "/source[dask]" \
    && useradd --create-home --uid 1000 masksdm \
    && install --directory --mode 1777 /state /mnt/model /mnt/stack \
    && install --directory --owner masksdm /var/cache/triton

USER masksdm
EXPOSE 8000
CMD ["masksdm", "--help"]

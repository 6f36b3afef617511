# docker build --target cpu -t paraserve:cpu .
# docker build --target cuda -t paraserve:cuda .
FROM python:3.12-slim AS wheel
WORKDIR /source
COPY pyproject.toml README.md LICENSE NOTICE ./
COPY proto proto
COPY server server
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheel .

FROM python:3.12-slim AS base
RUN useradd --uid 10001 --create-home paraserve && install -d -o paraserve /cache
# Only its weights are used, and its own dependencies would bring PyTorch.
RUN pip install --no-cache-dir --no-deps silero-vad==6.3
# Downloads and rebuilt graphs both go to /cache; mount a volume there to keep them.
ENV PARASERVE_HOST=0.0.0.0 \
    PARASERVE_CACHE_DIR=/cache/paraserve \
    HF_HOME=/cache/huggingface \
    MODELSCOPE_CACHE=/cache/modelscope
EXPOSE 50051 8080
# The first start downloads and verifies the models.
HEALTHCHECK --start-period=15m CMD no_proxy=127.0.0.1 python -c "import ssl, urllib.request as web; web.urlopen('http${PARASERVE_TLS_CERT:+s}://127.0.0.1:${PARASERVE_HTTP_PORT:-8080}/readyz', timeout=5, context=ssl._create_unverified_context())"
ENTRYPOINT ["paraserve"]
CMD ["serve"]

FROM base AS cpu
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install --no-cache-dir "$(ls /wheel/*.whl)[modelscope]"
ENV PARASERVE_DEVICE=cpu
USER 10001

# NVIDIA's libraries come as wheels, and the container runtime supplies the driver.
FROM base AS cuda
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install --no-cache-dir "$(ls /wheel/*.whl)[cuda,modelscope]"
ENV PARASERVE_DEVICE=cuda \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE mounts the driver here, and leaves it to the image to look.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 10001

# From the repository's root: docker build --file deploy/Dockerfile --tag bnscale .
FROM python:3.11-slim

# Compiled kernels serve one kind of processor. Naming a family lets them run on other machines than the builder's.
# For Arm, or for x86 without AVX2, build with CPU=generic.
ARG CPU=x86-64-v3
ARG UID=1000
ENV NUMBA_CPU_NAME=$CPU NUMBA_CPU_FEATURES="" NUMBA_CACHE_DIR=/opt/kernels

COPY pyproject.toml README.md LICENSE /src/
COPY bnscale /src/bnscale
RUN pip install --no-cache-dir "/src[cluster,s3]" \
    && useradd --create-home --uid "$UID" bnscale \
    && install --directory --owner bnscale /opt/kernels /tls /work

USER $UID
WORKDIR /work
RUN bnscale compile

CMD ["bnscale", "--help"]

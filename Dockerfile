# CUDA inference and training. UNBUILT: no container engine has run this file yet.
#   docker build -t apdepth .
#   docker run --rm --gpus all --user "$(id -u)" -v "$PWD":/data apdepth apdepth predict photos --output_dir output
# On Linux, PyPI's torch brings its own CUDA libraries, so the host needs only a driver.
FROM python:3.11-slim-bookworm

# Triton needs a C compiler.
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/apdepth
COPY constraints.txt setup.cfg pyproject.toml README.md LICENSE ./
COPY apdepth apdepth
RUN pip install --no-cache-dir --constraint constraints.txt '.[train,3d,video]'
COPY training training
COPY pipelines pipelines
COPY datasets_scripts datasets_scripts
COPY model_cards model_cards

# Any user id can write here, and downloads outlive the container when /data is mounted.
ENV HOME=/data/.docker-home USER=apdepth
WORKDIR /data
CMD ["apdepth", "--help"]

# For a GPU machine:  docker build -t winnow . && docker run --gpus all --shm-size 2g winnow doctor
# CUDA comes inside the wheels of torch and vLLM. Triton compiles its launchers with gcc.
FROM python:3.12-slim
RUN apt-get update && apt-get install -y --no-install-recommends bubblewrap gcc g++ wget \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY engine engine
COPY kernels kernels
COPY serving serving
ARG EXTRAS=gpu,train
# ray[default] adds what KubeRay needs to submit a job.
RUN pip install --no-cache-dir ".[${EXTRAS}]" "ray[default]"
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
WORKDIR /data
ENTRYPOINT ["winnow"]

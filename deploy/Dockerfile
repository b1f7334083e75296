# From the repository's root:
#   docker build -f deploy/Dockerfile --target serve -t polylogit:serve .
#   docker build -f deploy/Dockerfile --target cpu -t polylogit .
#   docker build -f deploy/Dockerfile --target cuda -t polylogit:cuda .
# Docker's legacy builder works through every stage above its target, so the smaller images come first.
ARG PYTHON_IMAGE=python:3.11-slim
# For the stage `replica`.
ARG POLYLOGIT_IMAGE=
ARG REPLICA_STAGE=${POLYLOGIT_IMAGE:+cpu}

# Only the lists of dependencies go on, so that no other edit of pyproject.toml reinstalls them.
FROM ${PYTHON_IMAGE} AS requirements
COPY pyproject.toml deploy/requirements.py /
RUN cd / && python3 requirements.py serve > serve.txt && python3 requirements.py full > full.txt

FROM ${PYTHON_IMAGE} AS serve-dependencies
RUN python3 -m venv /opt/polylogit
ENV PATH=/opt/polylogit/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_FIND_LINKS=/wheels
WORKDIR /source
COPY deploy/wheels /wheels
COPY --from=requirements /serve.txt ./
COPY constraints.txt ./
# `tokenizers` asks for Hugging Face's client, which only downloads, so it is installed without its dependencies.
# The libraries' own test suites are a tenth of their size. Nothing uses setuptools, Pillow's AVIF codec, or
# onnxruntime's scripts for converting transformers.
RUN if [ -n "$(ls /wheels)" ]; then pip config --global set global.no-index true; fi \
 && grep -v ^tokenizers serve.txt > others.txt \
 && pip install --constraint constraints.txt --requirement others.txt \
 && pip install --constraint constraints.txt --requirement serve.txt --no-deps \
 && pip uninstall --yes setuptools \
 && find /opt/polylogit \( -name 'libavif*' -o -name '_avif.*' \) -delete \
 && find /opt/polylogit -type d \( -name tests -o -path '*/onnxruntime/transformers' \) -prune -exec rm -r {} +

# The application is a layer of its own, so that a change of code does not ship the dependencies again.
FROM serve-dependencies AS application
COPY pyproject.toml README.md ./
COPY model model
COPY service service
RUN pip install --no-deps --root /application .

FROM ${PYTHON_IMAGE} AS runtime
# SageMaker mounts the model at /opt/ml/model. With /models a link to it, one setting finds either mount.
RUN install -d -o 10001 -g 10001 /opt/ml/model /data && ln -s /opt/ml/model /models
ENV PATH=/opt/polylogit/bin:$PATH HOME=/tmp TMPDIR=/tmp POLYLOGIT_PATH=/models POLYLOGIT_HOST=0.0.0.0
COPY deploy/healthcheck.py /opt/
# SageMaker expects root: --build-arg RUN_AS=0:0
ARG RUN_AS=10001:10001
USER ${RUN_AS}
WORKDIR /data
# Scratch space for training and for a bucket's files, so that --read-only needs no further flag.
VOLUME /tmp
EXPOSE 8080
HEALTHCHECK --interval=3s --timeout=5s --start-period=30s CMD ["python", "-I", "-S", "/opt/healthcheck.py"]
LABEL com.amazonaws.sagemaker.capabilities.accept-bind-to-port=true
ENTRYPOINT ["polylogit"]
CMD ["serve"]

FROM runtime AS serve
COPY --from=serve-dependencies /opt/polylogit /opt/polylogit
COPY --from=application /application/opt/polylogit /opt/polylogit
COPY deploy/without_trainer.py /opt/polylogit/bin/polylogit

FROM serve-dependencies AS dependencies
COPY --from=requirements /full.txt ./
RUN pip install --constraint constraints.txt --requirement full.txt \
 && find /opt/polylogit -type d -name tests -prune -exec rm -r {} +

FROM runtime AS cpu
COPY --from=dependencies /opt/polylogit /opt/polylogit
COPY --from=application /application/opt/polylogit /opt/polylogit

# What Compose builds for its replicas. If POLYLOGIT_IMAGE is set, the trainer runs the image of that name too,
# so it must be the full one.
FROM ${REPLICA_STAGE:-serve} AS replica

FROM dependencies AS cuda-environment
COPY --from=application /application/opt/polylogit /opt/polylogit
COPY deploy/constraints-cuda.txt ./
RUN PIP_CONSTRAINT="constraints.txt constraints-cuda.txt" polylogit install-cuda

FROM runtime AS cuda
COPY --from=cuda-environment /opt/polylogit /opt/polylogit
ENV POLYLOGIT_DEVICE=cuda NVIDIA_DRIVER_CAPABILITIES=compute,utility

# The last stage is what a build with no --target gives.
FROM cpu

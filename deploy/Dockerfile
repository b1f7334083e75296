# From the repository's root:
#   docker build -f deploy/Dockerfile --target cpu -t polylogit .
#   docker build -f deploy/Dockerfile --target cuda -t polylogit:cuda .
ARG PYTHON_IMAGE=python:3.11-slim

# Only the list of dependencies goes on, so that no other edit of pyproject.toml reinstalls them.
FROM ${PYTHON_IMAGE} AS requirements
COPY pyproject.toml /
RUN python3 -c "import tomllib; project = tomllib.load(open('/pyproject.toml', 'rb'))['project']; \
extras = project['optional-dependencies']; \
print(*project['dependencies'], *extras['dask'], *extras['text'], sep='\n')" > /requirements.txt

FROM ${PYTHON_IMAGE} AS dependencies
RUN python3 -m venv /opt/polylogit
ENV PATH=/opt/polylogit/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_FIND_LINKS=/wheels
WORKDIR /source
COPY deploy/wheels /wheels
COPY --from=requirements /requirements.txt ./
COPY constraints.txt ./
# The libraries' own test suites are a tenth of their size.
RUN if [ -n "$(ls /wheels)" ]; then pip config --global set global.no-index true; fi \
 && pip install --constraint constraints.txt --requirement requirements.txt \
 && find /opt/polylogit -type d -name tests -prune -exec rm -r {} +

# The application is a layer of its own, so that a change of code does not ship the dependencies again.
FROM dependencies AS application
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
# Scratch space for training, so that --read-only needs no further flag.
VOLUME /tmp
EXPOSE 8080
HEALTHCHECK --interval=3s --timeout=5s --start-period=30s CMD ["python", "-I", "-S", "/opt/healthcheck.py"]
LABEL com.amazonaws.sagemaker.capabilities.accept-bind-to-port=true
ENTRYPOINT ["polylogit"]
CMD ["serve"]

FROM runtime AS cpu
COPY --from=dependencies /opt/polylogit /opt/polylogit
COPY --from=application /application/opt/polylogit /opt/polylogit

FROM application AS cuda-environment
COPY deploy/constraints-cuda.txt ./
RUN cp -a /application/opt/polylogit /opt/ \
 && PIP_CONSTRAINT="constraints.txt constraints-cuda.txt" polylogit install-cuda

FROM runtime AS cuda
COPY --from=cuda-environment /opt/polylogit /opt/polylogit
ENV POLYLOGIT_DEVICE=cuda NVIDIA_DRIVER_CAPABILITIES=compute,utility

# The last stage is what a build with no --target gives.
FROM cpu

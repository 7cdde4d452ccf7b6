# Any image with Python 3.11 or newer and its venv module will do.
ARG BASE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE} AS build
# requirements-sidecar.txt gives a small image that runs only `serve --roles receive`.
ARG REQUIREMENTS=requirements.txt
RUN python3 -m venv /opt/toolwatch && python3 -m venv /opt/build
WORKDIR /source
COPY ${REQUIREMENTS} requirements-build.txt ./
RUN /opt/toolwatch/bin/pip install --no-cache-dir --require-hashes --no-deps -r ${REQUIREMENTS}
RUN /opt/build/bin/pip install --no-cache-dir --require-hashes --no-deps -r requirements-build.txt
COPY . ./
RUN /opt/build/bin/hatchling build --target wheel && /opt/toolwatch/bin/pip install --no-index --no-deps dist/*.whl

FROM ${BASE}
COPY --from=build /opt/toolwatch /opt/toolwatch
# pip has compiled the bytecode, so nothing needs to write to the root file system.
ENV PATH=/opt/toolwatch/bin:$PATH \
    PYTHONDONTWRITEBYTECODE=1 \
    PYTHONUNBUFFERED=1 \
    TOOLWATCH_HOST=0.0.0.0
# A number, because Kubernetes cannot tell that a name is not root.
USER 65532:65532
WORKDIR /tmp
EXPOSE 4317 4318 4319
ENTRYPOINT ["toolwatch"]
CMD ["serve"]

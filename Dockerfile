# docker build --tag kbridge:0.1.0 .
# docs/guides/kubernetes.md says how to add plugins.
FROM python:3.11-slim AS build
ARG EXTRAS=mqtt,postgres
ARG KBRIDGE_MAVEN_MIRROR=
ENV KBRIDGE_CACHE_DIR=/opt/kbridge/cache
WORKDIR /opt/build
COPY pyproject.toml requirements.lock README.md LICENSE ./
COPY bridge bridge
COPY plugins plugins
RUN python -m venv /opt/kbridge \
    && awk '/^[^ ]/ { wanted = /^uv==/ } wanted' requirements.lock > uv.txt \
    && /opt/kbridge/bin/pip install --quiet --disable-pip-version-check --require-hashes --target tools -r uv.txt
# The lock also lists the tools of development, so it only constrains.
RUN tools/bin/uv pip install --quiet --python /opt/kbridge/bin/python --system-certs --compile-bytecode \
    --link-mode copy --constraints requirements.lock --build-constraints requirements.lock ".[$EXTRAS]"
RUN /opt/kbridge/bin/python -I -c 'from bridge.broker.jars import ensure_jars; ensure_jars()' \
    && chmod -R a+rX,go-w /opt/kbridge

FROM python:3.11-slim
RUN useradd --uid 10001 --user-group --create-home --home-dir /var/lib/kbridge kbridge
COPY --from=build /opt/kbridge /opt/kbridge
ENV PATH=/opt/kbridge/bin:$PATH \
    KBRIDGE_CACHE_DIR=/opt/kbridge/cache \
    KBRIDGE_DATA_DIR=/var/lib/kbridge \
    KBRIDGE_HOST=0.0.0.0
# A number, so that Kubernetes can tell that it is not root.
USER 10001
WORKDIR /var/lib/kbridge
EXPOSE 8080 8815
ENTRYPOINT ["kbridge"]
CMD ["serve"]

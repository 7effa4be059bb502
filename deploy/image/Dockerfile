# From the repository's root:  docker build -f deploy/image/Dockerfile -t cacheserver .
# Any base with python3 (3.11 or later), its venv module and CA certificates will do.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS build
COPY . /source
RUN python3 -m venv /opt/cacheserver \
    && /opt/cacheserver/bin/pip install --no-cache-dir /source \
    && /opt/cacheserver/bin/pip uninstall --yes pip setuptools
COPY --chmod=644 deploy/image/healthcheck.py /opt/cacheserver/

FROM ${BASE_IMAGE}
COPY --from=build /opt/cacheserver /opt/cacheserver
# Group 0 may write too, for platforms that choose the user id themselves.
RUN echo 'cacheserver:x:10001:10001::/nonexistent:/usr/sbin/nologin' >> /etc/passwd \
    && echo 'cacheserver:x:10001:' >> /etc/group \
    && install -d -o 10001 -g 0 -m 770 /data /keys
ENV PATH=/opt/cacheserver/bin:$PATH \
    PYTHONDONTWRITEBYTECODE=1 \
    PYTHONUNBUFFERED=1 \
    CACHESERVER_LISTEN=0.0.0.0:8080 \
    CACHESERVER_DATA_DIR=/data
USER 10001:10001
VOLUME /data
EXPOSE 8080
HEALTHCHECK --interval=15s --timeout=10s --start-period=60s CMD ["python3", "-I", "/opt/cacheserver/healthcheck.py"]
STOPSIGNAL SIGTERM
ENTRYPOINT ["cacheserver"]
CMD ["serve"]

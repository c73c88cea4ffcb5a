# Any image that has Go and git on its PATH will do.
ARG BUILDER=docker.io/library/golang:1.26

FROM ${BUILDER} AS build
ENV CGO_ENABLED=0
WORKDIR /src
COPY go.mod go.sum ./
RUN ["go", "mod", "download"]
COPY . .
# The go command reads the commit from .git. REVISION is for a source tree without one.
ARG REVISION
RUN go build -trimpath -buildvcs="$([ -d .git ] && echo true || echo false)" \
    -ldflags "-X main.revision=${REVISION}" -o /rootfs/percore ./cmd/percore
# The benchmark needs somewhere to write.
RUN ["mkdir", "-m", "1777", "/rootfs/tmp"]

FROM scratch
COPY --from=build /rootfs/ /
COPY LICENSE /LICENSE
ARG REVISION
ARG VERSION
LABEL org.opencontainers.image.title="percore" \
      org.opencontainers.image.description="A TCP, UDP and HTTP proxy on a thread-per-core runtime for Go" \
      org.opencontainers.image.source="https://github.com/percore/percore" \
      org.opencontainers.image.url="https://github.com/percore/percore" \
      org.opencontainers.image.documentation="https://github.com/percore/percore/blob/main/docs/deployment.md" \
      org.opencontainers.image.licenses="MIT" \
      org.opencontainers.image.version="${VERSION}" \
      org.opencontainers.image.revision="${REVISION}"
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
WORKDIR /tmp
# /dev/shm can be written in a read-only container too.
ENV PERCORE_HEALTH_SOCKET=/dev/shm/percore-health
HEALTHCHECK --interval=10s --timeout=5s --start-period=10s CMD ["/percore", "health"]
ENTRYPOINT ["/percore"]
CMD ["bench"]

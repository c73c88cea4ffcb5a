# Any image that has Go on its PATH will do.
ARG BUILDER=docker.io/library/golang:1.26

FROM ${BUILDER} AS build
ENV CGO_ENABLED=0
WORKDIR /src
COPY go.mod go.sum ./
RUN ["go", "mod", "download"]
COPY . .
RUN ["go", "build", "-trimpath", "-o", "/rootfs/percore", "./cmd/percore"]
# The benchmark needs somewhere to write.
RUN ["mkdir", "-m", "1777", "/rootfs/tmp"]

FROM scratch
COPY --from=build /rootfs/ /
COPY LICENSE /LICENSE
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
WORKDIR /tmp
ENTRYPOINT ["/percore"]
CMD ["bench"]

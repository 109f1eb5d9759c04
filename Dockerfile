# docs/deploy.md describes the image. Go cross-compiles, so no platform needs an emulator.
FROM --platform=$BUILDPLATFORM golang:1.26.8 AS build
ARG TARGETOS TARGETARCH
WORKDIR /src
# The context holds .git, from which Go takes the version. Being only mounted, it is in no layer.
RUN --mount=type=bind --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -o /image/usr/local/bin/rowtide ./cmd/rowtide
# verify and Kafka's sweeps write to /tmp.
RUN mkdir -m 1777 /image/tmp && mkdir /empty

FROM scratch
COPY --from=build /image/ /
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY LICENSE /
# A new named volume takes this owner.
COPY --from=build --chown=65532:65532 /empty /var/lib/rowtide
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
WORKDIR /var/lib/rowtide
ENV PATH=/usr/local/bin
EXPOSE 8484
ENTRYPOINT ["rowtide"]
CMD ["run"]

# docker build -t roost .
# docker build -t roost-operator --target roost-operator .
FROM --platform=$BUILDPLATFORM golang:1.26 AS source
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH VERSION
ENV CGO_ENABLED=0 GOARCH=$TARGETARCH
RUN go build -trimpath -ldflags "-s -w -X github.com/roostmetal/roost/internal/util/buildinfo.release=$VERSION" -o /out/ ./cmd/roost ./cmd/roost-operator \
    && mkdir -p /skeleton/var/lib/roost /skeleton/tmp

FROM scratch AS base
COPY --from=source /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=source --chown=65532:65532 /skeleton /
USER 65532:65532

FROM base AS roost-operator
COPY --from=source /out/roost-operator /usr/bin/
ENTRYPOINT ["/usr/bin/roost-operator"]

FROM base AS roost
COPY --from=source /out/roost /usr/bin/
ENV ROOST_DATA_DIR=/var/lib/roost
VOLUME /var/lib/roost
EXPOSE 8443/tcp 50180/udp
ENTRYPOINT ["/usr/bin/roost"]
CMD ["serve"]

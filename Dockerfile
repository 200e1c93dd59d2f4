# A server for the CPU, as one static command. docs/serving.md says how to run it.
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -tags nogpu -trimpath -o /out/specdec ./cmd/specdec && mkdir /out/models

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/specdec /specdec
COPY --from=build --chown=65532:65532 /out/models /models
USER 65532:65532
ENV HF_HOME=/models SPECDEC_ADDR=0.0.0.0:8080
VOLUME /models
EXPOSE 8080
ENTRYPOINT ["/specdec"]
CMD ["serve"]

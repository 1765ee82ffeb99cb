# From the repository's root: docker build -f tools/deploy/Dockerfile -t tamis:0.1.1 .

FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo install --locked --path . --root /out

FROM debian:bookworm-slim
COPY --from=build /out/bin/tamis /usr/local/bin/tamis
RUN install -d -o 65532 -g 65532 -m 0700 /var/lib/tamis
USER 65532:65532
VOLUME /var/lib/tamis
EXPOSE 7420 7421
HEALTHCHECK --interval=10s CMD ["tamis", "ctl", "health"]
ENTRYPOINT ["tamis"]
# These addresses are not loopback, so it starts only with TAMIS_ADMIN_TOKEN or TAMIS_TOKENS set.
CMD ["run", "--listen", "0.0.0.0:7420", "--api", "0.0.0.0:7421", "--state", "/var/lib/tamis"]

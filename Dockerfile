# docker build --tag keepwarm .
#
# The build image needs Rust and a C compiler. The run image needs libgcc, and a glibc at least as new.
ARG BUILD_IMAGE=docker.io/library/rust:1.95-slim-bookworm
ARG RUN_IMAGE=gcr.io/distroless/cc-debian12

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin keepwarm

FROM ${RUN_IMAGE}
# For rediss:// upstreams, whether or not the run image has roots of its own.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/keepwarm /usr/local/bin/

# Probes and Prometheus come from outside the container, over IPv4 or IPv6. Key names still go only to loopback peers.
ENV KEEPWARM_LISTEN=[::]:6380 \
    KEEPWARM_ADMIN=[::]:9380
EXPOSE 6380 9380

# A number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
HEALTHCHECK --interval=10s --timeout=5s --start-period=5s CMD ["/usr/local/bin/keepwarm", "health"]
ENTRYPOINT ["/usr/local/bin/keepwarm"]

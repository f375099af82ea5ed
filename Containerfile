FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --profile dist --package towline --no-default-features \
    && packaging/stage-image target/dist/towline /image \
    && packaging/stage-image-licenses /image

FROM scratch
COPY --from=build /image /
# This turns off malloc's per-thread cache, which fragments the heap of a busy hub or agent.
ENV GLIBC_TUNABLES=glibc.malloc.tcache_count=0
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/towline"]

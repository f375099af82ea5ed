FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --profile dist --package towline --no-default-features \
    && packaging/stage-image target/dist/towline /image \
    && packaging/stage-image-licenses /image

FROM scratch
COPY --from=build /image /
# The blocks in glibc's cache keep their free neighbours apart, which makes a busy heap larger.
ENV GLIBC_TUNABLES=glibc.malloc.tcache_count=0
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/towline"]

# From the project's root: docker build -f deploy/Dockerfile -t weir:0.1.0 .
FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --path . --locked --root /built

# It has the C library and the usual certificates, and no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /built/bin/weir /usr/local/bin/weir
# The user's home is its own, so a volume made from it can be written.
WORKDIR /home/nonroot
USER 65532:65532
ENV WEIR_STATE=/home/nonroot/state
EXPOSE 9470
ENTRYPOINT ["weir"]
CMD ["serve", "/apps", "--listen", "0.0.0.0:9470"]

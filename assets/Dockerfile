# With the gfxup binary in the build context:
#   docker build --build-arg GFX=gfx1201 -t llama .
#   docker run --device /dev/kfd --device /dev/dri -p 8080:8080 -v /srv/models:/models llama -m /models/model.gguf
# The image build has no GPU, so its proof stops at `start`. The first launch finishes it.
FROM ubuntu:24.04
ARG GFX
ARG GFXUP_MIRROR
ENV GFXUP_HOME=/opt/gfxup PATH=/opt/gfxup/bin:$PATH GFXUP_STRICT=1 LLAMA_ARG_HOST=0.0.0.0 LLAMA_ARG_PORT=8080
COPY gfxup /opt/gfxup/bin/gfxup
RUN gfxup install --gfx "$GFX" --no-source --yes
ENTRYPOINT ["llama-server"]

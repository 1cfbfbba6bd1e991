# A GitHub Actions job for a publisher: it fails if a bundle cannot load, crashes at start or lacks code for a target.
# No GPU is needed; on a runner with one, it generates too, and fails on wrong output.
# It expects two artifacts from earlier jobs: `bundle` with bundle.tar.gz, and `gfxup` with the binary.
# With the input `image`, it checks that container image in the same way, and needs no bundle.
name: Verify the build
on:
  workflow_call:
    inputs:
      image:
        description: The image to check in place of a bundle. Push it under a tag that users do not follow yet.
        type: string
        default: ""
jobs:
  verify:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - name: Check the image
        if: inputs.image != ''
        env:
          IMAGE: ${{ inputs.image }}
        run: |
          chmod +x gfxup
          ./gfxup verify --image "$IMAGE" --deny-flaws --gfx gfx120X
      - name: Check the bundle
        if: inputs.image == ''
        run: |
          chmod +x gfxup
          ./gfxup verify --ordering bundled --deny-flaws --gfx gfx120X --glibc 2.36 bundle.tar.gz

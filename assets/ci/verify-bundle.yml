# A GitHub Actions job for a publisher: it fails if a bundle cannot load, crashes at start or lacks code for a target.
# No GPU is needed; on a runner with one, it generates too, and fails on wrong output.
# It expects two artifacts from earlier jobs: `bundle` with bundle.tar.gz, and `gfxup` with the binary.
name: Verify the bundle
on: workflow_call
jobs:
  verify:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: |
          chmod +x gfxup
          ./gfxup verify --ordering bundled --deny-flaws --gfx gfx120X --glibc 2.36 bundle.tar.gz

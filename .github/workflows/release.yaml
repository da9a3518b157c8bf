# Publishes the image, the chart and the wheel of a tag such as v0.2.0. CONTRIBUTING.md says what it needs.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    name: Test
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
    - uses: actions/setup-python@v6
      with:
        python-version: "3.11"
    - name: Check the tag and the settings
      env:
        REGISTRY: ${{ vars.REGISTRY }}
      run: |
        version=$(make --silent version)
        [ "$GITHUB_REF_NAME" = "v$version" ] \
          || { echo "::error::The tag is $GITHUB_REF_NAME, but the source's version is $version."; exit 1; }
        [ -n "$REGISTRY" ] || { echo "::error::Set the repository's variable REGISTRY to HOST/OWNER."; exit 1; }
    - run: bash .ci/run
    - run: make test-image

  publish:
    name: Publish
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      contents: write
      packages: write
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
    - uses: actions/setup-python@v6
      with:
        python-version: "3.11"
    - uses: azure/setup-helm@v4
    - uses: docker/setup-qemu-action@v3
    - uses: docker/setup-buildx-action@v3
    - name: Build the wheel, the chart and the manifests
      run: make dist IMAGE="$REGISTRY/gpuquota:${GITHUB_REF_NAME#v}"
    - name: Log in
      env:
        ACCOUNT: ${{ secrets.REGISTRY_USER || github.actor }}
        PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
      run: |
        docker login --username "$ACCOUNT" --password-stdin "${REGISTRY%%/*}" <<< "$PASSWORD"
        helm registry login --username "$ACCOUNT" --password-stdin "${REGISTRY%%/*}" <<< "$PASSWORD"
    - name: Build and push the image
      run: >-
        docker buildx build --push --platform linux/amd64,linux/arm64
        --tag "$REGISTRY/gpuquota:${GITHUB_REF_NAME#v}"
        --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
        --label "org.opencontainers.image.revision=$GITHUB_SHA" .
    - name: Push the chart
      run: helm push dist/gpuquota-*.tgz "oci://$REGISTRY/charts"
    - name: Publish the release
      env:
        GH_TOKEN: ${{ github.token }}
      run: gh release create "$GITHUB_REF_NAME" --verify-tag --notes "Read CHANGELOG.md before you upgrade." dist/*

from gpuquota.sandbox.objects import GPU, whole_node

DEPLOYMENT = "/apis/apps/v1/namespaces/gpuquota-system/deployments/gpuquota"


def test_each_way_installs_the_named_image_and_an_upgrade_is_previewed_and_made(empty, reader):
    def image():
        return empty.api.get(DEPLOYMENT)["spec"]["template"]["spec"]["containers"][0]["image"]

    reader.cannot_follow("1. Build the image", because="builds and pushes no image")
    empty.api.apply(whole_node("whole"))
    reader.follow("With Helm")
    assert image() == "registry.example.com/gpuquota:1"
    assert GPU in reader.follow("3. Check it")

    empty.cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
    empty.start_operator()
    empty.enforce("research", empty.namespace(), gpus=1)
    assert "No changes" in reader.follow("Upgrade")

    for heading in ("With kustomize", "With the command line"):
        assert image() == "registry.example.com/gpuquota:2"
        reader.follow(heading)
        assert image() == "registry.example.com/gpuquota:1"
        empty.cluster.kubectl(
            "-n", "gpuquota-system", "set", "image", "deploy/gpuquota", f"*={image()[:-1]}2"
        )

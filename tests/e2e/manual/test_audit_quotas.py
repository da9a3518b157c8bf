import yaml

from gpuquota.sandbox.objects import GPU, mig_node, quota, whole_node


def test_a_dead_key_is_found_in_the_cluster_and_in_git_and_can_be_accepted(world, reader):
    genomics = reader.namespace("genomics")
    world.api.apply(whole_node("whole"), mig_node("partitioned", {"1g.10gb": 7}))
    world.plain_quota(genomics, "gpus", {f"limits.{GPU}": 2, "pods": 9})
    folder = reader.folder / "clusters" / "prod"
    folder.mkdir(parents=True)
    quotas = [quota(genomics, "gpus", {f"limits.{GPU}": 2}), quota("other", "gpus", {f"requests.{GPU}": 2})]
    (folder / "quotas.yaml").write_text(yaml.safe_dump_all(quotas))
    (folder / "kustomization.yaml").write_text("resources: [quotas.yaml]\n")

    reader.follow("Check a cluster", fails=True, as_shown=True)
    alone, rendered, with_nodes = (reader.follow("Check Git, in CI", each, fails=True) for each in range(3))
    assert "clusters/prod/quotas.yaml:1" in alone and "DeadKey" in rendered
    assert "UncappedResource" in with_nodes and "UncappedResource" not in alone
    assert "error DeadKey" not in reader.follow("Accept a finding")

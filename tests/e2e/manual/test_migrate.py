from gpuquota.sandbox.objects import GPU, pod, quota
from gpuquota.sandbox.processes import wait_for
from tests.support.fleet import MIXED_FLEET


def test_plain_quotas_become_policies_and_come_back_with_no_pod_lost(world, reader):
    def refusal(namespace, gpus):
        return world.api.dry_run(pod(namespace, {GPU: gpus})).message

    vision, speech = map(reader.namespace, ("vision", "speech"))
    world.api.apply(
        *MIXED_FLEET,
        quota(vision, "compute", {f"requests.{GPU}": 4, "pods": 50}),
        quota(speech, "compute", {f"limits.{GPU}": 2}),
    )
    world.start_operator()

    assert "DeadKey" in reader.follow("1. Audit")
    reader.follow("2. Import, with warnings only")
    world.api.create(pod(speech, {GPU: 3}, "surprise"))
    world.api.create(pod(vision, {GPU: 3}))
    wait_for("the record", lambda: "surprise" in str(world.status("speech-compute").get("trial")))
    result = reader.follow("3. Wait a week, and read the result", until="WouldBeRefused")
    assert "Pod/surprise" in next(
        line for line in result.splitlines() if "speech-compute" in line and "WarnOnly" not in line
    )

    reader.follow("4. Enforce one team")
    assert "True" in reader.follow("5. Remove the old keys")
    wait_for("the policy alone to refuse", lambda: "gpuquota-vision-compute" in refusal(vision, 2))
    assert refusal(speech, 1) == ""

    reader.follow("Roll back", 0)
    wait_for("the old quota alone to refuse", lambda: "exceeded quota: compute" in refusal(vision, 2))
    reader.follow("Roll back", 1)
    wait_for("the quotas to go", lambda: not world.quota(vision, "vision-compute"))
    assert len(world.pods(vision)) == len(world.pods(speech)) == 1

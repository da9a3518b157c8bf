from gpuquota.sandbox.objects import GPU, pod, whole_node


def test_a_job_gets_all_of_a_teams_budget_but_a_siblings_guarantee(world, reader):
    _, _, serving = map(reader.namespace, ("notebooks", "training", "serving"))
    world.api.apply(whole_node("whole", 16))
    world.start_operator()

    reader.follow("Create the team")
    reader.follow("Run something large", 0)
    reader.follow("Run something large", 1, as_shown=True)
    assert [world.api.dry_run(pod(serving, {GPU: gpus})).ok for gpus in (4, 5)] == [True, False]
    try:
        reader.follow("Decide who goes first")
        world.admit(pod(serving, {GPU: 4}, priorityClassName="serving"))
    finally:
        world.api.delete("/apis/scheduling.k8s.io/v1/priorityclasses/serving")

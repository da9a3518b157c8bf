from gpuquota.sandbox.processes import wait_for


def test_an_empty_cluster_with_no_gpu_comes_to_a_first_refusal(empty, reader):
    reader.follow("1. Start gpuquota", 0)
    reader.start_operator("1. Start gpuquota", 1)
    empty.cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
    reader.follow("2. Set a budget")
    wait_for("its account", lambda: empty.api.find("/api/v1/namespaces/tutorial/serviceaccounts/default"))
    reader.follow("3. Use it up", 0)
    reader.follow("3. Use it up", 1, as_shown=True)
    reader.follow("4. Ask for one more", fails=True, as_shown=True)

    empty.operators[0].stop()
    assert "exceeded GPU budget" in reader.follow("4. Ask for one more", fails=True)
    assert len(empty.pods("tutorial")) == 2

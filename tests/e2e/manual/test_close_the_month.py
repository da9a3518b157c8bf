import csv
from functools import partial

from gpuquota.sandbox.objects import GPU, pod, whole_node
from gpuquota.sandbox.processes import wait_for
from tests.support.people import kubeconfig_of, shell


def test_finance_bills_by_project_and_user_and_a_team_sees_its_own(world, reader):
    def run(namespace, gpus, **labels):
        manifest = pod(namespace, {GPU: gpus}, nodeName="whole")
        manifest["metadata"]["labels"] = labels
        world.admit(manifest)

    genomics, scratch = map(reader.namespace, ("genomics", "scratch"))
    world.api.apply(whole_node("whole", product="NVIDIA-H100-PCIe"))
    world.start_operator()
    try:
        reader.follow("Before the month begins")
    finally:
        world.api.delete("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/finance")
    world.wait_condition("science", "Enforced", "True")
    run(genomics, 4, project="folding", owner="ada")
    run(genomics, 1, owner="bo")
    run(scratch, 2, project="unkept")

    def has_every_row():
        rows = {tuple(line.split()[:2]) for line in reader.follow("Make the bill").splitlines()}
        return {(genomics, "folding"), (genomics, "overhead"), (scratch, "(none)")} <= rows

    wait_for("the bill", has_every_row, every=0.5)
    assert "ada" in reader.follow("Hand it over")
    sheet = csv.DictReader((reader.folder / "bill.csv").read_text().splitlines())
    found = {(row["user"], row["label:project"]) for row in sheet if float(row["fleetUnheldGPUHours"]) > 0}
    assert found == {("ada", "folding"), ("bo", "overhead"), ("", "")}
    assert "folding" in (reader.folder / "bill.html").read_text()

    team = kubeconfig_of(world, genomics, "ada", "view")
    own = reader.follow("Let a team check its own", user=team, until="\nbo ")
    assert "ada" in own and "statement of genomics" in own and "FLEET" not in own

    # Someone who may see the budget, and not the pods, gets the hours and no names.
    kubectl = partial(world.cluster.kubectl, "-n", genomics, "create")
    kubectl("serviceaccount", "student")
    kubectl(
        "rolebinding",
        "student",
        "--clusterrole=gpuquota-budget-reader",
        f"--serviceaccount={genomics}:student",
    )
    student = world.cluster.write_kubeconfig("student", world.cluster.token_for(genomics, "student"))
    run_as = partial(shell, world, folder=reader.folder, user=student, check=False)
    wait_for(
        "the role to apply", lambda: "science" in run_as("gpuquota report -n genomics").stdout, every=0.5
    )
    assert "no right to see who held GPUs" in run_as("gpuquota report -n genomics --by user").stderr
    for command in ("kubectl get gpustatements -o yaml", "kubectl get gpustatement hours-by-label"):
        assert "forbidden" in run_as(f"{command} -n genomics").stderr

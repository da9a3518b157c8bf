from gpuquota.install.rbac import rule
from gpuquota.sandbox.hub import server
from gpuquota.sandbox.objects import GPU
from gpuquota.sandbox.processes import wait_for
from tests.support.people import kubeconfig_of
from tests.support.users import NODES, SLICE

RBAC = "/apis/rbac.authorization.k8s.io/v1/namespaces"


def test_a_student_is_refused_in_the_words_of_the_page_and_the_staff_see_who_holds_what(world, reader):
    def rows(printed):
        return [line.split() for line in printed.splitlines() if line.startswith(("alice", "bob"))]

    hub = reader.namespace("jupyterhub")
    world.api.apply(*NODES)
    world.api.create(server(hub, "bob", {GPU: 2}))
    world.start_operator()

    assert "user bob (2)" in " ".join(reader.follow("Set the limits", 0, fails=True).split())
    reader.follow("Set the limits", 1)
    world.admit(server(hub, "alice", {GPU: 1}))
    second = server(hub, "alice", {SLICE: 1}, "two")
    # An API server takes up to 30 seconds to learn of a guard's new CRD.
    said = wait_for("a refusal", lambda: world.api.dry_run(second).message.partition("GPU limit for")[2], 120)
    assert said in " ".join(reader.page.text.split())

    table = [["bob", "class", "2", "1", "(over)"], ["alice", "class", "1", "1"]]
    assert rows(reader.follow("See who holds what")) == [[*each, "left"] for each in table]
    assistant = kubeconfig_of(world, hub, "assistant", "view")
    assert rows(reader.follow("See who holds what", user=assistant)) == [[*each, "unknown"] for each in table]
    finance = kubeconfig_of(world, hub, "finance", [rule("", "pods resourcequotas", "list")])
    world.api.patch(f"{RBAC}/{hub}/roles/finance", {"rules": [rule("", "resourcequotas", "list")]})
    assert not rows(reader.follow("See who holds what", user=finance, until="use by user is not shown"))

    kubeconfig_of(world, hub, "hub", "edit")
    assert "UserLabelUntrusted" not in reader.follow("Check that the label can be trusted")
    world.api.patch(f"{RBAC}/{hub}/rolebindings/hub", {"subjects": [{"kind": "Group", "name": "students"}]})
    assert "UserLabelUntrusted" in reader.follow("Check that the label can be trusted")

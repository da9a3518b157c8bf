"""Nothing of gpuquota's is dropped in silence, and others' placeholders fail no folder."""

import pytest
import yaml

from gpuquota.model.errors import InputError
from gpuquota.model.quantity import parse_gpus, parse_hours
from gpuquota.sandbox.objects import GPU, deployment, policy, quota, whole_node
from tests.support.dumps import invoke

LIVE = yaml.safe_dump(quota("ml", "gpus", {f"requests.{GPU}": 1}))
SERVER = yaml.safe_dump(deployment("ml", "serve", {GPU: 1}, 1))
KUEUE = "kueue.x-k8s.io/v1beta1"


@pytest.fixture
def audit(tmp_path):
    def audit(text, named=False):
        (tmp_path / "quota.yaml").write_text(LIVE)
        (tmp_path / "odd.yaml").write_text(text)
        done = invoke("audit", "-f", str(tmp_path / "odd.yaml" if named else tmp_path))
        return done.exit_code, " ".join(done.stderr.split())

    return audit


@pytest.mark.parametrize(
    "text",
    [
        *(
            SERVER.replace("'1'", each)
            for each in (
                "{{ .Cards }}",
                "'{{ n }}'",
                "PLACEHOLDER",
                "<gpus>",
                "__N__",
                "num_gpus",
                "%N%",
                "@N@",
            )
        ),
        "{% if on %}\n" + SERVER,
        SERVER.replace("  name: serve", "  name: serve\n  ${LABELS}"),
    ],
)
def test_a_placeholder_in_a_workload_is_named_and_fails_only_a_file_that_was_named(audit, text):
    status, said = audit(text)
    assert (status, "skipped 1" in said, "odd.yaml" in said) == (0, True, True)
    assert audit(text, named=True)[0] == 2


@pytest.mark.parametrize("placeholder", ["{{ .Cards }}", "PLACEHOLDER"])
def test_a_placeholder_in_a_quota_is_an_error(audit, placeholder):
    assert audit(LIVE.replace("'1'", placeholder))[0] == 2


@pytest.mark.parametrize(
    ("version", "kind", "words"),
    [
        ("gpuquota.dev/v1alpha1", "GPUGrnat", "kind: GPUGrant"),
        ("gpuquota.dev/v1alpha1", "Grant", "kind: GPUGrant"),
        ("gpuquota.dev/v1alpha1", "GPUPolicy", "kind: GPUQuotaPolicy"),
        ("gpuqouta.dev/v1alpha1", "GPUGrant", "apiVersion: gpuquota.dev/v1alpha1"),
        ("v1", "GPUGrnat", "kind: GPUGrant"),
        ("gpuquota.dev/v1alpha1", "Allowance", "has no kind Allowance"),
    ],
)
def test_a_slip_in_one_of_gpuquotas_types_is_an_error(audit, version, kind, words):
    status, said = audit(yaml.safe_dump({"apiVersion": version, "kind": kind, "metadata": {"name": "x"}}))
    assert (status, words in said) == (2, True)


@pytest.mark.parametrize("kind", ["GPULedger", "GPUStatement", "GPUClusterReport"])
def test_what_the_operator_writes_is_no_slip(audit, kind):
    raw = {"apiVersion": "gpuquota.dev/v1alpha1", "kind": kind, "metadata": {"name": "x"}}
    assert audit(yaml.safe_dump(raw))[0] == 0


@pytest.mark.parametrize(
    "raw",
    [
        {"apiVersion": KUEUE, "kind": "ClusterQueue", "metadata": {}, "spec": {"resourceGroups": []}},
        {"apiVersion": KUEUE, "kind": "LocalQueue", "spec": {"clusterQueue": "a"}},
        {"apiVersion": "example.com/v1", "kind": "Tenant", "spec": {"hard": {f"requests.{GPU}": 1}}},
    ],
)
def test_a_queue_or_quota_without_a_name_is_an_error(audit, raw):
    status, said = audit(yaml.safe_dump(raw))
    assert (status, f"{raw['kind']}: metadata.name is missing" in said) == (2, True)


def test_another_nameless_object_with_gpus_is_listed_as_not_checked(audit):
    status, said = audit(yaml.safe_dump({"apiVersion": "example.com/v1", "kind": "Run", "spec": {"gpus": 2}}))
    assert (status, "Run/(no name)" in said) == (0, True)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("5,000", "5000"),
        ("1 000 000", "1000000"),
        ("2,5", "2.5"),
        ("5k", "5000"),
        ("40h", "40"),
        ("x", "one like"),
    ],
)
def test_an_amount_written_for_people_is_told_its_spelling(text, advice):
    with pytest.raises(InputError, match=f"amount of GPU-hours; write {advice}"):
        parse_hours(text)
    with pytest.raises(InputError, match="amount of GPUs"):
        parse_gpus(text)


def test_an_error_in_hours_speaks_of_hours():
    limited = policy("team", "ml", gpus=1, gpuHours={"limit": "5,000", "period": "Month"})
    hours = yaml.safe_dump_all([whole_node("node"), limited])
    for done in (
        invoke("plan", "-f", "-", stdin=hours),
        invoke("grant", "a", "--gpu-hours=5,000", "--for=1d"),
    ):
        assert (done.exit_code, "GPU-hours; write 5000" in " ".join(done.stderr.split())) == (2, True)

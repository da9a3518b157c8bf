"""Going back to 150cb6a, and forward again."""

import json
from pathlib import Path

import yaml

from gpuquota.model.meta import format_time, parse_time
from gpuquota.sandbox.objects import policy
from tests.support.metering import hold_for, metered_cluster, reported, seconds_by, settled

RELEASE = Path(__file__).parents[2] / "released/150cb6a"


def pruned(value, schema):
    """As the API server drops the fields that a CRD lacks."""
    if isinstance(value, list):
        return [pruned(each, schema["items"]) for each in value]
    known = schema.get("properties")
    return {key: pruned(each, known[key]) for key, each in value.items() if key in known} if known else value


def test_the_released_crd_prunes_nothing_of_the_ledger_and_its_operator_takes_no_details_for_its_own(metered):
    released = json.loads((RELEASE / "install.json").read_text())
    (crd,) = (each for each in released if each["metadata"]["name"] == "gpuledgers.gpuquota.dev")
    schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    metered.create(policy("p", "dev", gpus=9, perUser={"label": "user"}, reportLabels=["project"]))
    hold_for(metered, 10, labels={"user": "ada", "project": "x"})
    hold_for(metered, 10, "prod")
    settled(metered)
    details, page = metered.objects()
    assert pruned(details["spec"], schema) == details["spec"]
    assert pruned(page["spec"], schema) | {"namespaceGaps": []} == page["spec"]
    # That operator deletes what continues a page of its own, and leaves out an empty policy, which its CRD requires.
    assert details["spec"]["continues"] != page["metadata"]["name"]
    assert all(each["policy"] for each in page["spec"]["accounts"])


def test_what_the_released_operator_left_keeps_its_details_up_to_the_takeover_and_goes_on():
    left = list(yaml.safe_load_all((RELEASE / "gone-back.yaml").read_text()))
    began, end = (int(parse_time(each)) for each in (left[1]["spec"]["since"], left[2]["spec"]["through"]))
    with metered_cluster(format_time(end + 60)) as cluster:
        cluster.api.put(*left, policy("p", "dev", gpus=9, perUser={"label": "user"}))
        cluster.leader = cluster.start()
        cluster.advance(2)
        hold_for(cluster, 7, labels={"user": "ada"})
        assert seconds_by(cluster, "namespace", "user") == {
            ("dev", "ada"): 3769 + 7,  # as this version reported it before it was killed, and since
            ("dev", "bo"): 100,
            ("dev", None): 90325 - 3769 - 100,  # that operator's own total, less these
            ("prod", None): 50,
        }
        spans = ((began, began + 3600), (began, cluster.now), (end + 60, end + 70))
        assert [bool(reported(cluster, "model", span=each)["fleet"]) for each in spans] == [True, False, True]

"""Values that the API server stores, and that Python would trip over."""

import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuquota.budget.refusals import parse_refusal
from gpuquota.cluster import kinds
from gpuquota.cluster.parse.decode import decode
from gpuquota.fleet.dra.selectors import Failure, selector
from gpuquota.model.meta import format_time, parse_time
from gpuquota.sandbox.objects import GPU, deployment, pod

VALUES = st.recursive(
    st.none() | st.integers(-9, 9) | st.text('a"\\[]{}u\U0001f600'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('"\\[}'), inner, max_size=3),
)


@given(
    VALUES,
    VALUES,
    st.sampled_from(["[" * 9000 + "]" * 9000, r'"\ud800"', r'"\udc00\ud800\\ud800"', '"\udcff"']),
)
def test_a_field_that_cannot_be_decoded_costs_no_other(before, after, odd):
    text = f"[{json.dumps(before)},{odd},{json.dumps(after)}]".encode(errors="surrogateescape")
    assert decode(text)[::2] == [before, after]


@pytest.mark.parametrize("text", [b"", b"<html>", b'{"a": "', b"[" * 9000, b'"\\' * 500_000], ids=len)
def test_what_is_not_json_is_still_refused(text):
    with pytest.raises(msgspec.DecodeError):
        decode(text)


@pytest.mark.parametrize(
    ("stored", "read"),
    [
        ("-0001-12-31T01:00:00Z", "0001-01-03T00:00:00Z"),
        ("0000-06-01T00:00:00Z", "0001-01-03T00:00:00Z"),
        ("0000-01-01T00:00:00+23:00", "0001-01-03T00:00:00Z"),
        ("0001-01-01T00:00:01Z", "0001-01-03T00:00:00Z"),
        ("0999-01-01T00:00:00Z", "0999-01-01T00:00:00Z"),
        ("1759-05-01T10:00:00.000001Z", "1759-05-01T10:00:00Z"),
        ("10000-01-01T22:59:59.000000Z", "9999-12-29T00:00:00Z"),
        ("292277026596-12-04T15:30:07Z", "9999-12-29T00:00:00Z"),
    ],
)
def test_a_time_in_any_year_is_read_and_can_be_shown(stored, read):
    assert format_time(parse_time(stored)) == read


def deleted(at, grace):
    made = pod("a", {GPU: 1}, "p")
    made["metadata"] |= {"deletionTimestamp": format_time(at), "deletionGracePeriodSeconds": grace}
    return kinds.POD.parse(made)


def test_a_pod_that_does_not_stop_is_charged_for_a_second_grace_period():
    assert [deleted(1000, 30).is_charged(now) for now in (1001, 1030, 1031)] == [True, True, False]


def test_a_grace_period_that_overflows_never_ends():
    assert deleted(parse_time("1759-05-01T10:00:00Z"), 9_999_999_999).is_charged(4e9)


def test_an_annotation_that_is_no_count_does_not_cost_the_workload():
    made = deployment("a", "d", {GPU: 1}, 3)
    made["metadata"] |= {
        "annotations": {"deployment.kubernetes.io/desired-replicas": "9" * 5000},
        "ownerReferences": [{"kind": "Deployment", "name": "d"}],
    }
    assert kinds.workload_kind("ReplicaSet", "apps").parse(made).replicas == 3


@pytest.mark.parametrize("name", [".", "..", "a/../../secrets", "%2e", "a" * 254])
def test_a_name_that_no_object_can_have_leads_nowhere_else(name):
    assert kinds.POD.path("a", name) == "/api/v1/namespaces/a/pods/-"


def test_a_refusal_is_not_read_out_of_the_tail_of_an_endless_word():
    assert parse_refusal("x" * 1_000_000 + " has no key in the GPU quota of policy p yet") is None


def test_a_selector_that_breaks_at_a_wide_character_only_fails():
    assert selector('"\\\xe9"').program == Failure("it is not valid CEL")

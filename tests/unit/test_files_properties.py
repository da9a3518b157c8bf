import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from gpuquota.files.json_objects import documents
from gpuquota.files.read import read_files
from tests.unit.test_files import JSON, OBJECTS, YAML

# Without what kubectl and PyYAML read differently when it is unquoted: y, n, and numbers such as 1e3 or 08.
TEXT = st.text("abz :#-{}[]'\"\n&*!|>%é", max_size=8)
SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.sampled_from([0.5, -2.25]) | TEXT
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=10,
)
DOCUMENTS = st.lists(VALUES.map(lambda value: {"kind": "Thing", "spec": value, "again": value}), max_size=3)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("files") / "in.yaml"


@given(DOCUMENTS, st.sampled_from([None, True, False]), st.sampled_from([None, '"']))
def test_what_a_yaml_writer_wrote_is_read_back(written, flow, style):
    text = yaml.safe_dump_all(written, default_flow_style=flow, default_style=style, explicit_start=True)
    assert [each.value for each in documents(text.encode(), "in")] == written


@given(DOCUMENTS, st.sampled_from([None, 2]), st.sampled_from(["", " ", "\r\n"]))
def test_json_documents_are_told_apart_whatever_they_hold(written, indent, between):
    text = between.join(json.dumps(each, indent=indent, ensure_ascii=False) for each in written)
    assert [each.value for each in documents(text.encode(), "in")] == written


@given(st.sampled_from([YAML, JSON]), st.data())
def test_a_damaged_file_gives_problems_with_a_place_and_never_an_exception(path, text, data):
    content = bytearray(text.encode())
    pieces = st.sampled_from([b"{", b"]", b'"', b"\n", b"\t", b"\n---\n", b"&a ", b"*a", b"<<: ", b"? "])
    for _ in range(data.draw(st.integers(1, 4))):
        at = data.draw(st.integers(0, len(content)))
        content[at : at + data.draw(st.integers(0, 20))] = data.draw(pieces | st.binary(max_size=3))
    path.write_bytes(content)
    assert all(problem.startswith(f"{path}:") for problem in read_files([str(path)]).problems)


@given(st.sampled_from(OBJECTS), VALUES, st.data())
def test_a_field_of_the_wrong_type_never_stops_the_next_object(path, manifest, value, data):
    holder = damaged = json.loads(json.dumps(manifest))
    while True:
        key = data.draw(st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder))))
        if not (isinstance(holder[key], dict | list) and holder[key] and data.draw(st.booleans())):
            break
        holder = holder[key]
    holder[key] = value
    last = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "last"}}
    path.write_text(yaml.safe_dump_all([damaged, last]))
    assert read_files([str(path)]).namespaces[-1].meta.name == "last"

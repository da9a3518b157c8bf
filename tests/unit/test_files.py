import copy
import json
import os
import tracemalloc
from dataclasses import fields, replace
from fractions import Fraction

import pytest
import yaml

from gpuquota.files import text as file_text
from gpuquota.files.read import read_files
from gpuquota.model.errors import InputError
from gpuquota.sandbox import objects
from gpuquota.sandbox.objects import GPU
from tests.support.cli import gpuquota
from tests.support.snapshots import snapshot

KEY = f"requests.{GPU}"
OBJECTS = [
    objects.quota("ml", "gpus", {KEY: 4, GPU: 2}),
    objects.pod("ml", {GPU: 1, "memory": "16Gi"}, "train"),
    objects.deployment("ml", "serve", {GPU: 2}, 3),
    objects.whole_node("a100"),
    objects.policy("research", "ml", gpus=0.5),
]
YAML = yaml.safe_dump_all(OBJECTS)
LIST = {"apiVersion": "v1", "items": OBJECTS, "kind": "List", "metadata": {}}
JSON = json.dumps(LIST, indent=4)
QUOTA = yaml.safe_dump(OBJECTS[0])


def typed_lists():
    for each in OBJECTS:
        item = {key: value for key, value in each.items() if key not in ("apiVersion", "kind")}
        yield {"apiVersion": each["apiVersion"], "items": [item], "kind": each["kind"] + "List"}


def indented(text):
    return "".join(f"  {line}" for line in text.splitlines(keepends=True))


FORMS = {
    "documents": YAML,
    "empty documents": f"---\n---\n# nothing\n---\nnull\n--- # next\n{YAML}\n...\n---\n",
    "directive": f"%YAML 1.1\n---\n{YAML}",
    "list": yaml.safe_dump(LIST),
    "indented list": indented(yaml.safe_dump(LIST)),
    "flow list": yaml.safe_dump(LIST, default_flow_style=True),
    "typed lists": yaml.safe_dump_all(typed_lists()),
    "list of lists": yaml.safe_dump(LIST | {"items": list(typed_lists())}),
    "sequence": yaml.safe_dump(OBJECTS),
    "json": JSON,
    "json on one line": json.dumps(LIST),
    "json array": json.dumps(OBJECTS),
    "json lines": "\n".join(map(json.dumps, OBJECTS)),
    "json back to back": "".join(map(json.dumps, OBJECTS)),
    "json typed lists": "\n".join(json.dumps(each, indent=2) for each in typed_lists()),
    "json between markers": "\n---\n".join(json.dumps(each, indent=2) for each in OBJECTS),
    "json with tabs": json.dumps(LIST, indent="\t"),
    "numbers": YAML.replace("'4'", "4").replace("'2'", "2.0").replace("'1'", "1000m"),
    "joined with cat": "\ufeff" + YAML.replace("---\n", "\ufeff---\n"),
    "among other things": f"""
apiVersion: v2
name: a-chart
---
- hosts: all
  tasks: []
---
Resources: {{Bucket: !Ref Other, Hook: !!python/name:os.getcwd ''}}
---
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
---
just a sentence
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{name: alerts}}
spec: {{summary: "{{{{ $labels.node }}}} is down"}}
---
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {{name: at-most-two}}
spec: {{pattern: {{containers: [{{resources: {{limits: {{nvidia.com/gpu: "<=2"}}}}}}]}}}}
---
{YAML}""",
}
SAVED = {
    "utf-8": lambda text: text.encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
}


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content, **options):
        (tmp_path / "in.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_files(["in.yaml"], **options)

    return read


def without_origins(found):
    records = {
        field.name: tuple(replace(each, meta=replace(each.meta, origin=None)) for each in value)
        for field in fields(found)
        if isinstance(value := getattr(found, field.name), tuple) and field.name != "problems"
    }
    return replace(found, **records)


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("form", FORMS)
def test_every_way_to_save_the_objects_gives_the_same_snapshot(read, form, saved):
    assert without_origins(read(SAVED[saved](FORMS[form]))) == snapshot(*OBJECTS)


def test_a_comment_in_a_legacy_code_page_is_harmless(read):
    assert without_origins(read(f"# équipe\n{YAML}".encode("cp1252"))) == snapshot(*OBJECTS)


def test_anchors_and_merge_keys_are_resolved(read):
    found = read(f"""
apiVersion: v1
kind: List
items:
- &first
  apiVersion: v1
  kind: ResourceQuota
  metadata: {{name: gpus, namespace: a}}
  spec:
    hard: &hard {{{KEY}: &four 4, pods: 9}}
- <<: *first
  metadata: {{name: gpus, namespace: b}}
  spec:
    hard:
      <<: [{{pods: 7}}, *hard]
      {GPU}: *four
""")
    assert [each.hard for each in found.quotas] == [{KEY: 4, "pods": 9}, {KEY: 4, "pods": 7, GPU: 4}]


@pytest.mark.parametrize(
    ("written", "amount"), [("010", 8), ("0x10", 16), ("1e1", 10), ("1_000", 1000), (".5", Fraction(1, 2))]
)
def test_numbers_are_read_as_kubectl_reads_them(read, written, amount):
    assert read(QUOTA.replace("'4'", written)).quotas[0].hard[KEY] == amount


@pytest.mark.parametrize("saved", ["utf-8", "powershell"])
@pytest.mark.parametrize("form", ["documents", "empty documents", "list", "indented list", "json"])
def test_each_object_knows_the_line_it_starts_on(read, form, saved):
    text = FORMS[form]
    found = read(SAVED[saved](text))
    starts = [
        number - (form == "json")
        for number, line in enumerate(text.splitlines(), start=1)
        if "apiVersion" in line
    ][-len(OBJECTS) :]
    records = (found.quotas, found.pods, found.workloads, found.nodes, found.policies)
    assert [str(each.meta.origin) for (each,) in records] == [f"in.yaml:{line}" for line in starts]


HEAD = "apiVersion: v1\nkind: ResourceQuota\n"
BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 9)}]\n" for level in range(1, 30)
)
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} {'[' * 90}*a{n - 1}{']' * 90}\n" for n in range(1, 9))
BROKEN = {
    "indentation": (HEAD + "metadata:\n    name: a\n  namespace: b\n", 5, "not valid YAML"),
    "open quote": (HEAD + 'metadata:\n  name: "a\nspec: {}\n', 4, "quotes"),
    "open bracket": (HEAD + "spec: [1, 2\nstatus: {}\n", 3, "brackets"),
    "tab": (HEAD + "metadata:\n\tname: a\n", 4, "use spaces"),
    "no-break space": (HEAD + "metadata:\n\xa0\xa0name: a\n", 4, "no-break space"),
    "control character": (HEAD + "metadata: \x07\n", 3, "control character"),
    "fence": ("```yaml\n" + HEAD + "```\n", 1, "Markdown"),
    "helm condition": ("{{- if .Values.quota }}\n" + HEAD + "{{- end }}\n", 1, "helm template"),
    "helm value": (HEAD + "metadata:\n  name: {{ .Release.Name }}\n", 4, "helm template"),
    "helm in a name": (HEAD + "metadata:\n  name: gpus-{{ .Release.Name }}\n", 1, "helm template"),
    "helm in a quantity": (QUOTA.replace("'4'", "'{{ .Values.gpus }}'"), 1, "helm template"),
    "braces in quotes": (HEAD + 'note: "{{ x }}"\n  oops: 1\n', 4, "not valid YAML"),
    "missing marker": (QUOTA + QUOTA, QUOTA.count("\n") + 1, "---"),
    "unknown anchor": (HEAD + "spec: *gone\n", 3, "*gone has no anchor"),
    "anchor inside itself": (HEAD + "spec: &me [*me]\n", 3, "*me has no anchor"),
    "merge of a number": (HEAD + "<<: 3\n", 3, "merges only mappings"),
    "alias bomb": (BOMB, 5, "aliases expand"),
    "deep brackets": ("a: " + "[" * 200_000 + "\n", 1, "nested too deeply"),
    "deep through aliases": (CHAIN, 4, "nested too deeply"),
    "quantity": (QUOTA.replace("'4'", "four"), 1, f"ResourceQuota/gpus: spec.hard[{KEY}]: 'four'"),
    "no name": (HEAD + "spec: {}\n", 1, "metadata.name is missing"),
    "misspelt kind": (QUOTA.replace("ResourceQuota", "resourcequotas"), 1, "`kind: ResourceQuota`"),
    "wrong version": (QUOTA.replace("v1", "apps/v1"), 1, "`apiVersion: v1`"),
    "no kind": (QUOTA.replace("kind: ResourceQuota\n", ""), 1, "has no kind"),
    "no dashes": ("apiVersion: v1\nkind: List\nitems:\n  kind: Pod\n", 1, "not a list"),
}


@pytest.mark.parametrize("case", BROKEN)
def test_a_broken_document_is_reported_with_its_line_and_its_neighbours_are_read(read, case):
    text, line, words = BROKEN[case]
    before, after = (yaml.safe_dump(objects.whole_node(name)) for name in "ab")
    found = read(f"{before}---\n{text}---\n{after}")
    (problem,) = found.problems
    assert problem.startswith(f"in.yaml:{len(before.splitlines()) + 1 + line}: ")
    assert words in problem
    assert [each.meta.name for each in found.nodes] == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('{\n "kind": "Pod",\n "a": 1,\n}', "in.yaml:4: not valid JSON: trailing comma"),
        ('{\n "items": [\n  {"kind": "Po', "in.yaml:3: the JSON stops in the middle"),
        ('{"kind": "Pod", "a": ' + "[" * 200_000, "in.yaml:1: nested too deeply"),
        ('{\n "kind": {{ .Values.kind }}\n}', "in.yaml:2: this is an unrendered template"),
        ('// quotas\n{\n "kind": "Pod"\n}', "in.yaml:1: JSON and YAML have no such comments"),
        (b"\x1f\x8b\x08\x00\x00\x00", "in.yaml: is not text"),
    ],
    ids=["comma", "cut short", "deep", "template", "comment", "gzip"],
)
def test_broken_json_is_reported_with_its_line(read, text, problem):
    (found,) = read(text).problems
    assert found.startswith(problem)


def test_a_broken_json_line_does_not_hide_the_next(read):
    found = read('{"kind": oops}\n' + json.dumps(OBJECTS[0]))
    assert (len(found.problems), found.quotas[0].meta.origin.line) == (1, 2)


@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump])
def test_one_bad_item_does_not_stop_a_list(read, dump):
    found = read(dump(LIST | {"items": [OBJECTS[0] | {"spec": [1]}, 7, None, *OBJECTS]}))
    assert len(found.problems) == 1
    assert replace(without_origins(found), problems=()) == snapshot(*OBJECTS)


@pytest.mark.parametrize(("start", "size"), [(b'{"a": ', (2 << 30) + 1), (b"a: ", (512 << 20) + 1)])
def test_a_file_over_the_limit_is_refused_unread(tmp_path, start, size):
    path = tmp_path / "dump"
    path.write_bytes(start)
    os.truncate(path, size)
    (problem,) = read_files([str(path)]).problems
    assert "too large: the limits are 2048 MiB of JSON and 512 MiB of YAML" in problem


def test_an_endless_stream_is_refused_at_the_limit(monkeypatch):
    class Endless:
        def read(self, size):
            return b"#" * size

    monkeypatch.setattr("sys.stdin", type("Stdin", (), {"buffer": Endless()}))
    monkeypatch.setattr(file_text, "LARGEST_YAML", 4 << 20)
    assert read_files(["-"]).problems[0].startswith("<stdin>: too large")


@pytest.mark.parametrize("dump", [json.dumps, lambda data: yaml.dump(data, Dumper=yaml.CSafeDumper)])
def test_a_dump_is_never_in_memory_as_a_whole_tree(read, dump):
    bulk = objects.pod("ml", {"cpu": 1}, "web", tolerations=[{"key": f"k{n}"} for n in range(50)])
    text = dump(LIST | {"items": [copy.deepcopy(bulk) for _ in range(400)]}).encode()
    tracemalloc.start()
    try:
        assert not read(text).problems
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 5 * len(text) + (1 << 20)  # as a tree it takes over ten times its size


def test_a_folder_is_read_in_depth_and_each_file_once(tmp_path):
    for name in ("a.yaml", "deep/er/b.YML", "c.json", "notes.txt", ".git/d.yaml", "node_modules/e.yaml"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(json.dumps(objects.quota("", name, {KEY: 1})))
    (tmp_path / "deep" / "loop").symlink_to(tmp_path)
    (tmp_path / "link.yaml").symlink_to(tmp_path / "a.yaml")
    (tmp_path / "dangling.yaml").symlink_to(tmp_path / "gone")
    os.mkfifo(tmp_path / "pipe.yaml")
    found = read_files([str(tmp_path), str(tmp_path / "a.yaml"), str(tmp_path / "deep/../a.yaml")])
    assert [each.meta.name for each in found.quotas] == ["a.yaml", "c.json", "deep/er/b.YML"]
    (problem,) = found.problems
    assert "dangling.yaml: cannot be read" in problem


def test_an_object_in_two_dumps_counts_once_but_two_overlays_are_both_kept(read):
    stored = objects.pod("ml", {GPU: 1}, "train")
    stored["metadata"]["uid"] = "1"
    overlays = [objects.quota("ml", "gpus", {KEY: limit}) for limit in (1, 2, 1)]
    generated = objects.pod("ml", {GPU: 1})
    found = read(json.dumps([stored, stored, OBJECTS[3], OBJECTS[3], *overlays, generated, generated]))
    assert (len(found.pods), len(found.nodes), len(found.quotas)) == (3, 1, 2)


def test_a_namespace_leaves_out_the_others_and_adopts_objects_without_one(read):
    quotas = [objects.quota(namespace, f"in-{namespace}", {KEY: 1}) for namespace in ("ml", "web", "")]
    found = read(yaml.safe_dump_all([*quotas, OBJECTS[3]]), namespace="ml")
    assert [(each.meta.namespace, each.meta.name) for each in found.quotas] == [
        ("ml", "in-ml"),
        ("ml", "in-"),
    ]
    assert len(found.nodes) == 1


@pytest.mark.parametrize("path", ["gone.yaml", ""])
def test_a_missing_path_is_an_error_that_names_it(path):
    with pytest.raises(InputError, match=f"{path}.*No such file.*check the path"):
        read_files([path])


def test_a_command_reads_stdin_reports_what_is_broken_and_exits_2():
    done = gpuquota("inventory", "-f", "-", stdin=SAVED["powershell"](f"a: [\n---\n{YAML}"))
    assert (done.returncode, GPU.encode() in done.stdout) == (2, True)
    assert done.stderr.startswith(b"error: <stdin>:1: not valid YAML")


def test_empty_input_is_not_passed_over_in_silence():
    assert "holds no Kubernetes objects" in gpuquota("inventory", "-f", "-", stdin="").stderr


@pytest.mark.parametrize(
    ("version", "written", "meant"),
    [
        ("v1", "pod", "Pod"),
        ("v1", "NODE", "Node"),
        ("v1", "list", "List"),
        ("v1", "\uff30od ", "Pod"),
        ("resource.k8s.io/v1", "ResourceClaim.", "ResourceClaim"),
    ],
)
def test_an_object_is_not_dropped_in_silence_for_the_spelling_of_its_kind(read, version, written, meant):
    (problem,) = read(
        json.dumps({"apiVersion": version, "kind": written, "metadata": {"name": "a"}})
    ).problems
    assert problem.endswith(f"write `apiVersion: {version}` and `kind: {meant}`")

"""What `gpuquota layout` prints and writes: the picture, the ConfigMap, the commands and the page."""

import json
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml

from gpuquota.sandbox.mig_manager import CONFIG, partitioned_node
from tests.support.mig import generated_layouts, gpu_pod, gpu_pods, layout, run

GOLDEN = Path(__file__).parents[1] / "golden" / "layout"
NODE = partitioned_node("gpu-1", [{"1g.5gb": 7}] * 3, labels={CONFIG: "all-1g.5gb"})
SERVING = gpu_pods(
    2, "serve", "1g.5gb", node="gpu-1", owner="ReplicaSet/serve", labels={"app": "serve", "tier": "a"}
)
DNS = gpu_pod("dns", None, node="gpu-1", labels={"tier": "a"})
WAITING = [*gpu_pods(3, "train", "3g.20gb"), gpu_pod("tune", "gpu")]
LAYOUTS = """\
version: v1
mig-configs:  # reviewed by the platform team
    # Every card in seven.
    all-1g.5gb: &small
    - {devices: all, mig-enabled: true, mig-devices: {"1g.5gb": 7}}
    notebooks: *small
"""


def config_map(text=LAYOUTS, **metadata):
    metadata = {"name": "ours", "namespace": "nvidia", **metadata}
    return yaml.safe_dump(
        {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": metadata,
            "data": {"config.yaml": text, "x": "kept"},
        }
    )


def merged(tmp_path, text):
    (tmp_path / "given").write_bytes(text if isinstance(text, bytes) else text.encode())
    return layout([NODE, *WAITING], "--mig-config", tmp_path / "given")


def commands(data, key="commands"):
    return [each for step in data["steps"] for each in step[key]]


def test_the_terminal_shows_each_cards_slices_the_configmap_and_every_command_with_its_way_back(tmp_path):
    (tmp_path / "given").write_text(config_map())
    done = run(
        "layout", [NODE, *SERVING, DNS, *WAITING], "--max-moves", 2, "--mig-config", tmp_path / "given"
    )
    assert done.stdout == (GOLDEN / "moves.txt").read_text()


def test_a_given_configmap_keeps_its_name_comments_and_layouts_and_a_second_merge_adds_nothing(tmp_path):
    stored = {"uid": "1", "resourceVersion": "7", "labels": {"team": "platform"}}
    data = merged(tmp_path, config_map(**stored))
    manifest, name = data["configMap"], data["changes"][0]["config"]
    assert manifest["metadata"] == {"name": "ours", "namespace": "nvidia", "labels": {"team": "platform"}}
    text = manifest["data"]["config.yaml"]
    assert [line for line in text.splitlines() if line in LAYOUTS.splitlines()] == LAYOUTS.splitlines()
    assert yaml.safe_load(text)["mig-configs"][name] == [
        {"devices": [0, 1], "mig-enabled": True, "mig-devices": {"3g.20gb": 2}},
        {"devices": [2], "mig-enabled": False},
    ]
    assert manifest["data"]["x"] == "kept" and not any("clusterpolic" in each for each in commands(data))
    assert merged(tmp_path, yaml.safe_dump(manifest))["configMap"] == manifest


@pytest.mark.parametrize(
    "given",
    [
        LAYOUTS,
        LAYOUTS.replace("\n", "\r\n").encode("utf-16"),
        config_map(
            yaml.safe_dump(yaml.safe_load(LAYOUTS), default_flow_style=True), name="default-mig-parted-config"
        ),
        config_map(ownerReferences=[{"kind": "ClusterPolicy", "name": "cluster-policy"}]),
    ],
    ids=["config.yaml alone", "from PowerShell", "the GPU Operator's, in flow style", "an owned one"],
)
def test_what_the_gpu_operator_would_overwrite_is_merged_under_a_new_name(tmp_path, given):
    data = merged(tmp_path, given)
    layouts = yaml.safe_load(data["configMap"]["data"]["config.yaml"])["mig-configs"]
    assert layouts.keys() == {"all-1g.5gb", "notebooks", "all-disabled", data["changes"][0]["config"]}
    assert data["configMap"]["metadata"]["name"] == "gpuquota-mig-parted-config"
    assert "gpuquota-mig-parted-config" in commands(data)[1]


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ("", "one YAML document"),
        ("a: [", "the file"),
        (config_map("version: v2\nmig-configs: {}"), "version: v1"),
        (config_map("version: v1\nmig-configs: [a]"), "must be a mapping"),
        (config_map(annotations="text"), "must be a mapping"),
        ("{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}", "no data.config.yaml"),
        ("{kind: List, items: []}", "one YAML document"),
        (
            yaml.safe_dump({"kind": "List", "items": [yaml.safe_load(config_map())] * 2}),
            "generated for nodes",
        ),
        ("#" * (5 << 20), "larger than a ConfigMap"),
        (None, "given"),
    ],
    ids=range(10),
)
def test_a_file_that_is_not_mig_managers_configuration_is_refused_by_name(tmp_path, given, said):
    if given is not None:
        (tmp_path / "given").write_text(given)
    done = run("layout", [NODE], "--mig-config", tmp_path / "given")
    assert done.exit_code == 2 and f"--mig-config {tmp_path}" in done.stderr and said in done.stderr


def test_generated_layouts_are_merged_for_every_kind_of_card_or_the_command_says_which_node_would_lose(
    tmp_path,
):
    records = [
        generated_layouts("gpu-1", "nvidia", {"1g.5gb": 7, "1g.10gb": 4}),
        generated_layouts("big", "nvidia", {"1g.10gb": 7, "1g.20gb": 4}),
    ]

    def advise(given, profile, count):
        (tmp_path / "given").write_text(json.dumps({"kind": "List", "items": given}))
        labels = {CONFIG: f"all-{profile}"}
        big = partitioned_node("big", [{profile: count}], "NVIDIA-A100-SXM4-80GB", labels=labels)
        alike = partitioned_node("gpu-2", [{"1g.5gb": 7}], labels={CONFIG: "all-1g.5gb"})
        return run("layout", [NODE, alike, big, *WAITING], "--mig-config", tmp_path / "given", "-o", "json")

    data = json.loads(advise(records, "1g.20gb", 4).stdout)
    layouts = yaml.safe_load(data["configMap"]["data"]["config.yaml"])["mig-configs"]
    assert {each for each in layouts if each.startswith("all-")} == {
        "all-1g.5gb",
        "all-1g.20gb",
        "all-disabled",
    }
    assert data["configMap"]["metadata"] == {"name": "gpuquota-mig-parted-config", "namespace": "nvidia"}
    assert "are left out: all-1g.10gb" in " ".join(data["notes"])
    for done, said in (
        (advise(records[:1], "1g.20gb", 4), "other cards than those of big"),
        (advise(records, "1g.10gb", 7), "big uses the layout all-1g.10gb"),
    ):
        assert done.exit_code == 2 and said in " ".join(done.stderr.split())


def test_a_node_without_the_label_goes_back_by_a_layout_that_the_configmap_has():
    data = layout([partitioned_node("a", [{"1g.5gb": 7}]), gpu_pod("w", "3g.20gb")])
    (label,) = (each for each in commands(data, "undo") if CONFIG in each)
    layouts = yaml.safe_load(data["configMap"]["data"]["config.yaml"])["mig-configs"]
    assert layouts[label.split("=")[1].split()[0]][0]["mig-devices"] == {"1g.5gb": 7}


def test_a_drain_spares_pods_without_gpus_or_says_that_it_cannot():
    def drains(*pods):
        data = layout([NODE, *pods, *WAITING], "--max-moves", 2)
        found = [each.partition("--ignore-daemonsets")[2] for each in commands(data) if " drain " in each]
        return found, " ".join(data["notes"])

    assert drains(DNS)[0] == []
    assert drains(*SERVING, DNS)[0] == [" --pod-selector=app=serve"]
    found, notes = drains(gpu_pod("bare", "1g.5gb", node="gpu-1"), DNS)
    assert (
        found == [" --force"]
        and "evicts those too" in notes
        and "save their manifests first: ml/bare" in notes
    )


def test_users_text_stays_text_in_the_page_the_terminal_and_the_scripts(tmp_path):
    name = "a; touch <b>x</b> $(id)\n\x1b[31m"
    items = [partitioned_node(name, [{}], labels={CONFIG: "$(id)"}), gpu_pod("<script>", "3g.20gb")]
    done = run("layout", items, "--out", tmp_path / "new")
    assert "\x1b" not in done.stdout and "kubectl" not in done.stdout
    page = (tmp_path / "new" / "layout.html").read_text()
    assert page.strip() == run("layout", items, "-o", "html").stdout.strip()
    assert "<script>" not in page and "<b>" not in page and page.count('span 4">3g.20gb<') == 2
    for script in ("apply.sh", "undo.sh"):
        path = tmp_path / "new" / script
        subprocess.run(["sh", "-n", path], check=True)
        (cordon,) = (line for line in path.read_text().splitlines() if line.startswith("kubectl cordon"))
        assert len(shlex.split(cordon)) == 3


def test_without_nodes_or_with_a_folder_that_cannot_be_written_it_says_so(tmp_path):
    assert "no Node was read" in run("layout", WAITING).stderr
    (tmp_path / "file").touch()
    done = run("layout", [NODE, *WAITING], "--out", tmp_path / "file")
    assert done.exit_code == 2 and "--out: cannot write" in done.stderr
    assert run("layout", [NODE]).stdout == "No pod waits for a MIG layout.\n"

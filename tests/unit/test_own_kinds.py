"""How kopf lists and watches gpuquota's own kinds."""

import asyncio
import json

import kopf
from aiohttp import test_utils, web

from gpuquota.cluster.client import Client
from gpuquota.cluster.kinds import CLASSIFICATION
from gpuquota.cluster.own_kinds import OwnKinds
from gpuquota.cluster.store import Store
from gpuquota.controller import handlers


def list_through_kopfs_session(tmp_path, user, items):
    """Returns the store, and the headers that the server got."""
    store, heard = Store([CLASSIFICATION]), []

    async def answer(request):
        heard.append(request.headers)
        return web.json_response({"metadata": {"resourceVersion": "9"}, "items": items})

    async def run():
        async with test_utils.RawTestServer(answer) as server:
            config = {
                "current-context": "c",
                "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
                "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{server.port}"}}],
                "users": [{"name": "u", "user": user}],
            }
            (tmp_path / "config").write_text(json.dumps(config))
            async with Client(str(tmp_path / "config")) as client:
                address, session = OwnKinds(client, store).open_session()
                async with session:
                    await session.get(address + CLASSIFICATION.path())

    asyncio.run(run())
    return store, heard[0]


def test_kopf_impersonates_as_the_kubeconfig_says(tmp_path):
    _, headers = list_through_kopfs_session(
        tmp_path, {"token": "t", "as": "jo", "as-groups": ["dev", "ops"]}, []
    )
    assert (headers["Impersonate-User"], headers.getall("Impersonate-Group")) == ("jo", ["dev", "ops"])


def test_an_unreadable_object_in_kopfs_list_is_remembered(tmp_path):
    items = [
        {"metadata": {"name": name}, "spec": {"gpuNames": names}} for name, names in (("odd", 1), ("ok", []))
    ]
    store, _ = list_through_kopfs_session(tmp_path, {"token": "t"}, items)
    assert [each.meta.name for each in store[CLASSIFICATION].all()] == ["ok"]
    assert [line.partition(":")[0] for line in store.unreadable_in("")] == [
        "GPUClassification/odd cannot be read"
    ]


def test_kopf_starts_from_a_list_whatever_its_default(monkeypatch):
    settings = kopf.OperatorSettings()
    settings.watching.initial_streaming = True

    async def start_up_only(registry, **_):
        for handler in registry._activities.get_all_handlers():
            if handler.id == "start-up":
                await handler.fn(settings=settings)

    monkeypatch.setattr(kopf, "operator", start_up_only)
    asyncio.run(handlers.run_kopf(OwnKinds(None, Store([])), {}))
    assert settings.watching.initial_streaming is False

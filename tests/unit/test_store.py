import pytest

from gpuquota.cluster.kinds import NAMESPACE, POD, REFUSALS
from gpuquota.cluster.store import Cache, Store
from gpuquota.cluster.watch import apply_event


def record(name, version, label="a"):
    return NAMESPACE.parse(
        {"metadata": {"name": name, "uid": name, "resourceVersion": str(version), "labels": {"x": label}}}
    )


def listed(*records, version=10):
    cache, changes = Cache(NAMESPACE), []
    cache.replace(records, str(version))
    cache.listeners.append(
        lambda old, new: changes.append((old and old.labels["x"], new and new.labels["x"]))
    )
    return cache, changes


def test_a_relist_reports_what_was_deleted_in_the_gap_and_nothing_that_stayed():
    cache, changes = listed(record("stays", 1), record("goes", 2, "b"))
    cache.replace([record("stays", 15)], "20")
    assert (changes, cache.get("stays").meta.version) == ([("b", None)], "15")


def test_neither_a_late_event_nor_an_older_list_undoes_a_write():
    cache, changes = listed(record("n", 1))
    cache.begin_list()
    cache.learn(record("n", 30, "written"))
    cache.watched("", "n", record("n", 20, "late"), "20")
    cache.replace([record("n", 20, "late")], "25")
    assert changes == [("a", "written")]


def test_a_late_answer_does_not_bring_back_what_the_watch_saw_deleted():
    cache, _ = listed()
    cache.watched("", "n", None, "12")
    cache.learn(record("n", 11))
    assert cache.all() == ()


def pod(version, gpus="1", name="p"):
    return {
        "metadata": {"name": name, "namespace": "a", "uid": name, "resourceVersion": str(version)},
        "spec": {"containers": [{"resources": {"limits": {"nvidia.com/gpu": gpus}}}]},
    }


def store_that_tells():
    store, told = Store([POD, REFUSALS]), []
    store.on_unreadable.append(told.append)
    return store, told


@pytest.mark.parametrize(
    "ending", [{"type": "MODIFIED", "object": pod(4)}, {"type": "DELETED", "object": pod(4, "x")}]
)
def test_an_unreadable_object_is_remembered_until_it_reads_or_is_gone(ending):
    store, told = store_that_tells()
    apply_event(store[POD], {"type": "ADDED", "object": pod(2, "x")})
    apply_event(store[POD], {"type": "MODIFIED", "object": pod(3, "x")})
    (line,) = store.unreadable_in("a")
    assert line.startswith(
        "Pod/p in a cannot be read: resources.limits[nvidia.com/gpu]: 'x' is not a quantity"
    )
    assert (told, store.unreadable_in("b"), store.unreadable_in("")) == (["a"], [], [])
    apply_event(store[POD], ending)
    assert (told, store.unreadable_in("a")) == (["a", "a"], [])


def test_a_relist_keeps_the_last_good_record_of_an_object_that_no_longer_reads():
    store, told = store_that_tells()
    store[POD].replace([POD.parse(pod(1))], "1")
    store[POD].replace([], "2", [POD.read(pod(2, "x"))])
    assert (store[POD].get("p", "a").meta.version, len(store.unreadable_in("a"))) == ("1", 1)
    store[POD].replace([], "3")
    assert (store[POD].all(), store.unreadable_in("a"), told) == ((), [], ["a", "a"])


def test_an_unreadable_event_holds_up_nothing():
    store, told = store_that_tells()
    event = {"metadata": {"name": "e", "namespace": "a", "resourceVersion": "2", "ownerReferences": 1}}
    apply_event(store[REFUSALS], {"type": "ADDED", "object": event})
    assert (list(store[REFUSALS].unreadable), store.unreadable_in("a"), told) == (["a"], [], [])

"""Whatever the CRDs accept reads back from every place where the operator stores it."""

from random import Random

import pytest

from gpuquota.model.share import stored_amount, stored_text
from gpuquota.sandbox.objects import GPU, grant, policy
from tests.support.budgets_in_time import limit, run_pod
from tests.support.extreme_amounts import HELD, Case, read_page
from tests.support.simulation import namespace


def pages(cluster, inside):
    objects = (each for (plural, _, _), each in cluster.api._objects.items() if plural == "gpuledgers")
    (page,) = (each for each in objects if "continues" not in each["spec"])
    return page, cluster.api.stored("gpustatements", "hours", inside)


@pytest.mark.parametrize("seed", range(4))
def test_every_amount_survives_the_ledger_the_statement_the_quota_the_status_and_the_trial(cluster, seed):
    chance = Random(seed)
    cases = [Case.at_random(chance, f"team-{each}") for each in range(15)]
    for case in cases:
        cluster.api.put(namespace(case.namespace), case.policy, case.grant)
    cluster.advance(5)
    # The guards count in 64 bits, so a large budget with a fine weight is refused, and the status says so.
    valid = [case for case in cases if cluster.reason(case.name, "Ready") != "InvalidSpec"]
    assert len(valid) >= 10
    for case in valid:
        run_pod(cluster, case.namespace, HELD)
    for _ in range(2):
        cluster.advance(60)
        for case in valid:
            quota, status = cluster.quota(case.namespace, case.name), cluster.status(case.name)
            case.check(quota, status, *pages(cluster, case.namespace))
        cluster.start()


def test_amounts_below_the_range_that_were_stored_earlier_still_work_and_block_nothing(cluster):
    tiny, until = 0.1 + 0.2 - 0.3, cluster.clock.now() + 3600
    models = [{"name": "any", "match": ["*"], "rate": tiny}]
    cluster.apply(
        policy("p", "dev", gpus=1, models=models, gpuHours={"limit": tiny, "period": "Day"}),
        grant("g", "p", until, gpus=2, gpuHours=tiny),
    )
    assert (limit(cluster, "dev"), cluster.reason("p")) == (3, "Enforced")
    run_pod(cluster, "dev", 1)
    cluster.advance(30)
    for page in map(read_page, pages(cluster, "dev")):
        assert [each.name for each in page.grants.values()] == ["g"] and page.accounts


def test_a_pod_from_before_its_policy_may_ask_for_any_number_of_gpus(cluster):
    run_pod(cluster, "dev", "1e102")
    cluster.apply(policy("p", "dev", gpus=1, enforcement="Warn"), seconds=30)
    (record,) = cluster.status("p")["trial"]["namespaces"]
    assert (record["peak"], record["smallestMax"]) == (str(10**102), {GPU: 2**63 - 1})
    assert all(read_page(page).accounts for page in pages(cluster, "dev"))


def test_a_sum_of_any_amounts_reads_back():
    chance, total = Random(3), 0
    for _ in range(700):  # until its denominator has more digits than Python turns into text
        total += stored_amount(f"1/{chance.randint(10**8, 10**9)}")
        assert abs(stored_amount(stored_text(total)) - total) * 10**80 < 1

"""A candidate for closing Kubernetes' recount race. bench_churn.py shows why it is not in the product.

A recount misses a pod that is charged and not yet stored. This guard refuses any recount that lowers
use within two seconds of a charge, by the times in managedFields. The quota controller then backs off,
so a prompter, which would be the operator, asks for another recount once the charges have paused.
"""

import threading
import time
from contextlib import contextmanager

from gpuquota.guards.admission import guard, named, on, refuse_unless
from gpuquota.model.meta import parse_time
from gpuquota.model.names import POLICY_LABEL, RECOUNT_KEY

QUIET = 2


def recount_guard(policy):
    lowers = """request.userInfo.username.endsWith('resourcequota-controller')
        && oldObject.?status.?used.orValue({}).exists(key,
        quantity(object.?status.?used[?key].orValue('0')).isLessThan(quantity(oldObject.status.used[key])))"""
    is_quiet = f"""dyn(oldObject).metadata.managedFields.filter(m, m.manager == 'kube-apiserver').all(charge,
        dyn(object).metadata.managedFields.exists(now, now.manager == 'kube-controller-manager'
        && timestamp(now.time) - timestamp(charge.time) >= duration('{QUIET}s')))"""
    spec = {
        "matchConditions": named(lowers=lowers),
        "validations": [refuse_unless(is_quiet, "'too soon after a charge'")],
    }
    selector = {"matchLabels": {POLICY_LABEL: policy}}
    return guard(
        "strict-candidate", [on("", "resourcequotas/status", "UPDATE")], spec, objectSelector=selector
    )


@contextmanager
def prompting(api, path):
    stop = threading.Event()

    def prompt():
        while not stop.wait(0.2):
            quota = api.get(path)
            charges = [
                each for each in quota["metadata"]["managedFields"] if each["manager"] == "kube-apiserver"
            ]
            if all(time.time() - parse_time(each["time"]) >= QUIET for each in charges):
                present = RECOUNT_KEY in quota["spec"]["hard"]
                api.patch(path, {"spec": {"hard": {RECOUNT_KEY: None if present else "0"}}})

    thread = threading.Thread(target=prompt)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()

from gpuquota.sandbox import devices
from gpuquota.sandbox.objects import node


def test_a_claim_through_its_profiles_class_costs_a_seventh(world, reader):
    inference = reader.namespace("inference")
    cards = [*devices.whole_gpus(1, "node-1"), *devices.mig_devices({"1g.10gb": 4, "3g.40gb": 1}, "node-1")]
    world.cluster.publish(node("node-1"), devices.resource_slice("node-1", cards), *devices.nvidia_classes())
    world.start_operator()
    world.enforce("inference", inference, gpus=2)

    reader.follow("See what a device costs", as_shown=True)
    reader.follow("Give each profile a class", 0)
    reader.follow("Give each profile a class", 1, until="resourceclaim.resource.k8s.io/small")
    reader.follow("Give each profile a class", 2, as_shown=True)
    reader.follow("See what is available", as_shown=True)

from gpuquota.sandbox.objects import whole_node


def test_a_limit_of_hours_is_shown_and_a_grant_adds_to_it(world, reader):
    reader.namespace("climate")
    world.api.apply(whole_node("whole"))
    world.start_operator()
    reader.follow("Set the limit")
    reader.follow("See where a team stands", as_shown=True)
    reader.follow("When the hours are spent")
    reader.follow("See where a team stands", until="5500")

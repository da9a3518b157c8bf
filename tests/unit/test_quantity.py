from contextlib import suppress
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuquota.budget.refusals import parse_refusal
from gpuquota.model.errors import InputError
from gpuquota.model.quantity import (
    LARGEST_QUANTITY,
    format_gpus,
    format_quantity,
    parse_duration,
    parse_gpus,
    parse_quantity,
)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1k", 1000),
        ("500m", "1/2"),
        ("1.5Gi", 3 * 2**29),
        ("2e3", 2000),
        ("1E", 10**18),
        (0.1, "1/10"),
        ("+.5", "1/2"),
        ("1e102", 10**102),
        ("-1E+3", -1000),
        ("1." + "0" * 100 + "k", 1000),
    ],
)
def test_quantities_are_exact(text, value):
    assert parse_quantity(text) == Fraction(value)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1.0000000001", "1.000000001"),
        ("-0.1n", "-1e-9"),
        ("1e-2000000000", "1e-9"),
        ("0e2000000000", 0),
        ("8Ei", 2**63 - 1),
        ("-99999Ei", 1 - 2**63),
        ("1e4294967297", 10),
        ("1e999999999", LARGEST_QUANTITY),
        pytest.param("9" * 1_000_000, LARGEST_QUANTITY, id="a million digits"),
    ],
)
def test_quantities_are_rounded_and_capped_as_in_kubernetes(text, value):
    assert parse_quantity(text) == Fraction(value)


@given(st.integers(0, 10**40), st.sampled_from([1, 1000, 10**9]))
def test_a_written_quantity_reads_back(count, parts):
    assert parse_quantity(format_quantity(Fraction(count, parts))) == Fraction(count, parts)


@pytest.mark.parametrize(
    "text", ["", "1K", "1 Gi", "1e9223372036854775808", "1e3k", True, None, [1], "\u0663"]
)
def test_other_text_is_no_quantity(text):
    with pytest.raises(InputError, match="is not a quantity"):
        parse_quantity(text)


def test_the_five_spellings_of_a_budget():
    assert [str(parse_gpus(each)) for each in (8, "8", 0.5, "500m", "1/7")] == ["8", "8", "1/2", "1/2", "1/7"]


@given(st.fractions(0, 10**6, max_denominator=10**6))
def test_a_fraction_reads_back_and_never_prints_as_nothing(amount):
    assert parse_gpus(str(amount)) == amount
    assert (float(format_gpus(amount)) > 0) == (amount > 0)
    assert abs(float(format_gpus(amount)) - amount) <= 0.0051


@given(st.text(alphabet="0123456789./-+eEmkGishd \n", max_size=12))
def test_parsers_raise_nothing_but_input_errors(text):
    for parse in (parse_quantity, parse_gpus, parse_duration):
        with suppress(InputError):
            assert parse(text) >= 0 or text.strip().startswith("-")


def test_durations_add_up():
    assert [parse_duration(each) for each in ("90s", "1h30m", "1.5d")] == [90, 5400, 129600]


@given(st.integers(1, 900), st.integers(1, 90))
def test_a_rounded_refusal_gives_back_the_units_that_were_asked_for(asked, units):
    shown = str(asked // units) if asked % units == 0 else f"{asked / units:.2f}"
    message = f"x: exceeded GPU budget of policy p: requested {shown}, in use 1, allowance 2 (GPUs, by memory). More."
    assert parse_refusal(message).requested_at_most * units // 1 == asked


def test_a_key_refusal_is_read_with_all_its_keys():
    refusal = parse_refusal(
        "exceeded quota: q, requested: a/b=1,c=2k, used: a/b=0,c=1, limited: a/b=0,c=500m"
    )
    assert (refusal.quota, refusal.requested, refusal.limited["c"]) == (
        "q",
        {"a/b": 1, "c": 2000},
        Fraction(1, 2),
    )

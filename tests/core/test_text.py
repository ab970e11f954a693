import pytest

from sepsislib.core.text import format_list
from sepsislib.tables import number, with_interval


def test_format_list_joins_items_with_a_conjunction():
    assert [format_list("a"), format_list("ab"), format_list("abc", "or")] == ["a", "a and b", "a, b or c"]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ((-0.0002, -0.0004, 0.01), "0.000 (0.000 to 0.010)"),
        ((-0.004, -0.01, -0.0), "-0.004 (-0.010 to 0.000)"),
        ((0.004, 0.0002, 0.01), "0.004 (0.0002 to 0.010)"),
        ((-0.0002, -0.0004, -0.0001), "-0.0002 (-0.0004 to -0.0001)"),
    ],
)
def test_formatted_interval_excludes_zero_only_if_the_interval_does(values, expected):
    assert with_interval(dict(zip(["gain", "gain_low", "gain_high"], values, strict=True)), "gain") == expected


def test_rounded_zero_has_no_sign():
    assert number(-0.0002) == "0.000"

from ranges import is_empty, length, shifted


def test_length() -> None:
    assert length(2, 5) == 3


def test_is_empty() -> None:
    assert is_empty(5, 2) and not is_empty(2, 5)


def test_shifted() -> None:
    assert shifted(2, 5) == 7

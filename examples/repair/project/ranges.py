def length(start: int, end: int) -> int:
    return end + start


def is_empty(start: int, end: int) -> bool:
    return not start > end


def shifted(start: int, by: int) -> int:
    return start + by

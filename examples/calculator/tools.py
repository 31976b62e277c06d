import operator

OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul}


def calculator(a: int, op: str, b: int) -> int:
    """Does arithmetic.

    Args:
        a: The first number.
        op: One of +, - and *.
        b: The second number.
    """
    return int(OPERATORS[op](a, b))

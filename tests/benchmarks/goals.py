"""The table with which a benchmark ends."""


def report(rows):
    """Each row is (name, value, sign, goal). Gives whether all goals are met."""
    met = [value >= goal if sign == ">=" else value <= goal for _, value, sign, goal in rows]
    for (name, value, sign, goal), fine in zip(rows, met, strict=True):
        print(f"{name:<40}{value:>9.3g}   goal {sign} {goal:<7g} {'met' if fine else 'MISSED'}")
    return all(met)

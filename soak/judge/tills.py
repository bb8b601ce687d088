"""Judges what cashiers were told by the ledger that the tills themselves write."""

from collections import Counter, defaultdict

from .rules import FALSE_LOSS, LEAK, REPLACED, ROLL


def violations(books, shifts):
    lines = defaultdict(list)
    for line in books.tills:
        lines[line["serial"]].append(line)
    rung = Counter(line["item"] for line in books.tills)
    for shift in shifts:
        opened, *own = lines[shift.serial]
        broken = {*_broken_by_items(shift, [line["item"] for line in own], rung)}
        if shift.leaks or any(line["user"] != shift.user for line in own):
            broken.add(LEAK)
        if shift.lost_at and not any(stop.pid == opened["pid"] and stop.began < shift.lost_at for stop in books.stops):
            broken.add(FALSE_LOSS)
        yield from ((rule, f"{shift}, and the lines {[opened, *own]}") for rule in sorted(broken))


def _broken_by_items(shift, roll, rung):
    lost = False
    for item, told in shift.told.items():
        if rung[item] > roll.count(item) or told == "no such till" or (lost and rung[item]):
            yield REPLACED
        elif told == "done":
            if rung[item] != 1 or shift.rolls[item] != roll[: roll.index(item) + 1]:
                yield ROLL
        elif rung[item] > (told == "unknown"):
            yield ROLL
        lost |= told == "lost"

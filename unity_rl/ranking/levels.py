"""Chooses policies that are evenly spaced in strength, from random play up to the strongest."""

from unity_rl.errors import BadInputError
from unity_rl.ranking.arenas import Arena
from unity_rl.ranking.entrants import Entrant

TOLERANCE = 0.2  # of the gap between two levels
TRIES = 5  # to weaken a policy by the right amount


def choose_levels(arena: Arena, count: int) -> list[Entrant]:
    """Weakest first. Where no policy is near a level's strength, the strongest is weakened to it."""
    strengths = arena.strengths()
    widest = max(len(own.files) for own in strengths)
    strongest = max((own for own in strengths if len(own.files) == widest), key=lambda own: strengths[own].value)
    whole = [own for own in strengths if own.files.keys() == strongest.files.keys()]
    if count == 1:
        return [strongest]
    arena.rate([random := strongest.weakened(1.0)])
    tried, levels = [strongest, random], [strongest]

    def share(entrant: Entrant) -> float:
        """Of the way from random play to the strongest."""
        return (strengths[entrant].value - strengths[random].value) / (
            strengths[strongest].value - strengths[random].value
        )

    strengths = arena.strengths()
    if (
        strengths[strongest].value - strengths[random].value
        <= strengths[strongest].interval + strengths[random].interval
    ):
        raise BadInputError(
            f"The strongest policy, {strongest.name}, is not clearly better than random play, so it gives no levels. "
            "Train for longer, or raise --episodes."
        )
    for wanted in (level / count for level in reversed(range(1, count))):
        for tries_left in reversed(range(TRIES + 1)):
            weakened = [own for own in tried[2:] if own not in levels]
            near = [own for own in (*whole, *weakened) if abs(share(own) - wanted) <= TOLERANCE / count]
            near = sorted((own for own in near if own not in levels), key=lambda own: abs(share(own) - wanted))
            sound = (own for own in near if own.weakness or all(arena.holds_in_unity(upper, own) for upper in levels))
            if chosen := next(sound, None) or (
                not tries_left and min(weakened, key=lambda own: abs(share(own) - wanted))
            ):
                levels.append(chosen)
                break
            whole = [own for own in whole if own not in near]
            stronger = max((own for own in tried if share(own) >= wanted), key=lambda own: own.weakness)
            weaker = min((own for own in tried if own.weakness > stronger.weakness), key=lambda own: own.weakness)
            along = (share(stronger) - wanted) / (share(stronger) - share(weaker))
            tried.append(
                strongest.weakened(
                    stronger.weakness + min(max(along, 0.2), 0.8) * (weaker.weakness - stronger.weakness)
                )
            )
            arena.rate(tried[-1:])
            strengths = arena.strengths()
    return [*sorted(levels[1:], key=share), strongest]

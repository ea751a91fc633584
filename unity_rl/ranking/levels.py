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
    whole = [own for own in strengths if len(own.files) == widest]
    strongest = max(whole, key=lambda own: strengths[own].value)
    if count == 1:
        return [strongest]
    arena.rate([random := strongest.weakened(1.0)])
    tried, levels = [strongest, random], list[Entrant]()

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
    for wanted in (level / count for level in range(1, count)):
        for tries_left in reversed(range(TRIES + 1)):
            spare = [
                own
                for own in (*whole, *tried)
                if own not in (*levels, strongest, random) and own.files.keys() == strongest.files.keys()
            ]
            nearest = min(spare, key=lambda own: abs(share(own) - wanted), default=None)
            if nearest and (abs(share(nearest) - wanted) <= TOLERANCE / count or not tries_left):
                levels.append(nearest)
                break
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
    return [*sorted(levels, key=share), strongest]

"""Built-in scenes, and the stand-in player that serves them over Unity's wire."""

from unity_rl.scenes.arms import Arms
from unity_rl.scenes.ball import Ball
from unity_rl.scenes.common.scene import Scene
from unity_rl.scenes.errands import Errands
from unity_rl.scenes.forage import Forage
from unity_rl.scenes.grid import Grid, GridSparse, GridVector
from unity_rl.scenes.hallway import Hallway
from unity_rl.scenes.herd import Herd
from unity_rl.scenes.posts import Posts
from unity_rl.scenes.signal import Signal
from unity_rl.scenes.soccer import Soccer
from unity_rl.scenes.spread import Spread
from unity_rl.scenes.tennis import Tennis

SCENES: dict[str, type[Scene]] = {
    "ball": Ball,
    "tennis": Tennis,
    "spread": Spread,
    "signal": Signal,
    "herd": Herd,
    "posts": Posts,
    "soccer": Soccer,
    "grid": Grid,
    "grid-vector": GridVector,
    "grid-sparse": GridSparse,
    "hallway": Hallway,
    "forage": Forage,
    "arms": Arms,
    "errands": Errands,
}

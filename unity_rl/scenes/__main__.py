import sys

from unity_rl.scenes.player.client import main

sys.exit(main(sys.argv[1:]))

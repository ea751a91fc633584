import sys

from unity_rl.scenes.player import main

sys.exit(main(sys.argv[1:]))

from unity_rl.cli import main

main()
